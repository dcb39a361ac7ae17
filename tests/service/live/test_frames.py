"""The client's answers in a notebook."""

import numpy as np
import polars as pl
import pytest

from addictsim import InputError


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_answers_show_convert_and_plot(client, feeds):
    plays, changes = client.simulate(feeds, samples=2), client.whatif(feeds, ["nfm", "limit:1"], samples=2)
    x, y = plays.plot().axes[0].collections[0].get_paths()[0].vertices.T
    bar_width = np.diff(np.histogram_bin_edges(plays["minutes"], "sturges"))[0]
    assert isinstance(plays, pl.DataFrame) and abs(np.trapezoid(y, x)) / bar_width == pytest.approx(len(plays))
    expected = changes.filter(group="everyone", outcome="views_per_session").drop_nulls("change")
    drawn = changes.plot("views_per_session").axes[0].collections[1].get_offsets()[:, 0]
    assert drawn.tolist() == expected["change"].to_list() and "<img" not in changes.tail(1000)._repr_html_()
    with pytest.raises(InputError, match=r"no change for that outcome\. They have: minutes_per_session"):
        changes.plot("minutes")
    described = client.describe()
    assert len(repr(described)) < 1500 and dict(described.to_polars().rows())["users"] == str(described.users)
    status = client.cancel(client.submit(policies=["limit"], samples=2))
    assert status.state in repr(status) and status.to_pandas()["id"].item() == status.id
