"""Wrong arguments in Python, as a researcher would give them."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import addictsim
from addictsim.pipeline.options import CONFIGS, Options, keywords

VERBS = sorted(filter(str.islower, addictsim.__all__))
MISTAKES = {
    "audit(log)": "called with no out",
    "audit(log, output='new')": "no setting called output. Did you mean out?",
    "audit(log, 'new', 'UTC')": "too many positional arguments",
    "audit(None, 'new')": "log must be a path or a Polars, pandas or Arrow table, and is None",
    "audit(log.to_pandas().user_id, 'new')": "log must be .* and is a pandas Series",
    "audit(['a.csv', 'b.csv'], 'new')": "give their folder or a glob",
    "audit(generate(users=2), 'new')": r"Give its \.log",
    "audit('', 'new')": "path to read is empty",
    "audit(log, '')": "path is empty",
    "audit(log, run)": r"out must be a path, and is a Run\. Give its \.path",
    "audit(log, 'file/new')": "a file stands in place of one of its folders",
    "audit(log, 'new', timezone=['UTC'])": "timezone must be text, and is a list",
    "audit(log, 'new', columns='user_id=member')": "--column: .* dictionary",
    "audit(log, 'new', columns=['user_id=member'])": "columns must be a dict from a name to text, and is a list",
    "audit(log, 'new', min_views=2.5)": "min_views must be a whole number, and is a decimal number",
    "audit(log, 'new', gap_minutes=True)": "gap_minutes must be a number, and is True",
    "audit(log, 'new', where=log['user_id'] > 3)": "where must be text or a list .* a Polars Series that holds False",
    "evaluate(log)": "run must be a path or a Run, and is a Polars DataFrame",
    "evaluate('file')": "file exists and is not an AddictSim run",
    "evaluate('absent')": "absent does not exist",
    "train(run, reward=3)": "reward must be text or a function",
    "whatif(run, policy='nfm')": "Did you mean policies",
    "whatif(run, policies=[1])": "a list that holds a whole number",
    "whatif(run, ['nfm'])": "feeds must be a path or .* and is a list",
    "whatif(run, custom=lambda table: table)": "custom must be a dict .* and is a function",
    "whatif(run, custom={'mine': lambda: 1})": "a function that cannot be called with 1 argument",
    "compare('a', 'b')": "runs must be a list in which each is a path or a Run, and is text",
    "compare(run)": "runs must be a list .* and is a Run",
    "compare([run, None])": "a list that holds None",
    "export(run, study=run.audit)": "study must be text, and is an Audit",
    "export(run, 'file/new')": "a file stands in place",
    "generate(100)": "out must be a path, and is a whole number",
    "generate('')": "has no name",
    "show(None)": "run must be a path or a Run, and is None",
    "download(['kuairec'])": "name must be text, and is a list",
    "serve(run, port='80')": "port must be a whole number, and is text",
    "Run(run.audit)": "path must be a path or a Run, and is an Audit",
    "run.history('17')": "user_ids must be a list",
    "run.dataset('view')": "table must be one of views, users",
    "run.environment(choice=3)": "choice",
    "run.environment(simulator='llm-mine')": "no simulator called llm-mine. It has: fast",
    "run.audit.plot(kind='bar')": "no setting called kind",
    "run.audit.to_pandas(0)": "table must be text",
    "Client(8000)": "url must be text",
    "Client('http://127.0.0.1:port')": "address cannot be read",
    "client.simulate(log, sample=4)": "Did you mean samples",
    "client.simulate(log, samples='4')": "samples must be a whole number, and is text",
    "client.simulate('feeds.csv')": "feeds must be a Polars, pandas or Arrow table, and is text",
    "client.whatif(log)": "called with no policies",
    "client.result(None)": "study must be text, and is None",
}


@pytest.mark.parametrize("call", MISTAKES)
def test_a_mistake_is_one_line_with_its_cause_and_leaves_nothing(call, fast_run, sample_log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").write_text("text")
    names = {name: getattr(addictsim, name) for name in addictsim.__all__}
    # No call gets as far as the network.
    with addictsim.Client("http://127.0.0.1:1", patience_seconds=0) as client:
        names |= {"run": fast_run, "log": sample_log, "client": client}
        with pytest.raises(addictsim.InputError, match=MISTAKES[call]) as caught:
            eval(call, names)
    assert "\n" not in str(caught.value) and [file.name for file in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_checks_its_keywords_and_their_number(verb):
    function = getattr(addictsim, verb)
    with pytest.raises(addictsim.InputError, match=f"^{verb} has no setting called colour"):
        function(colour="red")
    if not any(own.kind is own.VAR_POSITIONAL for own in inspect.signature(function).parameters.values()):
        with pytest.raises(addictsim.InputError, match="too many"):
            function(*range(20))


def test_every_setting_refuses_a_table_by_its_name():
    table = pd.DataFrame({"person7x": [1]})
    takers = {name: verb for verb in CONFIGS for name in keywords(verb)}
    for name, verb in takers.items():
        with pytest.raises(addictsim.InputError, match=rf"^{name} must be .*, and is a pandas DataFrame\.$"):
            Options(verb, {name: table})


def test_what_numpy_and_pandas_give_is_taken_for_what_it_means(fast_run):
    given = {"policies": pd.Series(["nfm"]), "seed": np.int64(3), "quiet": np.True_, "sessions": 1e3}
    assert Options("whatif", given).given == {"policies": ("nfm",), "seed": 3, "quiet": True, "sessions": 1000}
    assert fast_run.profiles(pl.Series([1, 2]))["user_id"].to_list() == ["1", "2"]
