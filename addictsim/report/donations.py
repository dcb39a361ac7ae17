"""A donation study as sentences and tables, and what of it may be shared."""

from addictsim.addiction.donations import DONATION_MEASURES, Association, Donation
from addictsim.report import Cell, Table, show
from addictsim.stats.small_groups import MIN_USERS, is_plain

RELIABLE = 0.7
_NAMED = 3


def public_donation(donation: Donation) -> Donation:
    """Without the figures of too few participants, and with a number for a column whose name could identify one."""
    columns = dict.fromkeys(own.column for own in donation.associations)
    labels = {name: name if is_plain(name) else f"column {number}" for number, name in enumerate(columns, 1)}
    associations = [
        own.model_copy(update={"column": labels[own.column]})
        for own in donation.associations
        if own.participants >= MIN_USERS
    ]
    reliability = {name: own for name, own in donation.reliability.items() if own.participants >= MIN_USERS}
    return donation.model_copy(update={"associations": associations, "reliability": reliability})


def origin_sentence(donation: Donation) -> str:
    """Whose histories were read, and how many could not be."""
    platforms = ", ".join(f"{count:,} {platform}" for platform, count in donation.platforms.items())
    text = f"The watch histories of {sum(donation.platforms.values()):,} participants were read ({platforms})."
    left_out = sum(donation.unusable.values())
    return f"{text} Exports that could not be used: {left_out:,}." if left_out else text


def cut_sentence(donation: Donation) -> str:
    """How watch time was inferred, and how much that matters."""
    by_minutes = {own.cut_minutes: own for own in donation.cuts}
    typical = show(donation.cut_seconds[1] / 60, ".1f")
    cut = f"{typical} minutes" if donation.cut_is_given or donation.is_personal else f"typically {typical} minutes"
    low, high = (show(by_minutes[minutes].change, "+z.0%") for minutes in (3, 10))
    return (
        f"Watch time is inferred from the gaps between views: a gap over the cut ({cut}) counts as a pause. "
        f"A cut of 3 minutes would change the totals by {low}, and one of 10 minutes by {high}."
    )


def reliability_sentence(donation: Donation) -> str:
    """Of minutes a day, and which measures are too noisy to compare participants by."""
    if not (minutes := donation.reliability.get("minutes_per_day")):
        return ""
    text = f"Minutes a day has a split-half reliability of {show(minutes.estimate, '.2f')}."
    noisy = [
        DONATION_MEASURES[name].words for name, own in donation.reliability.items() if own.estimate.mean < RELIABLE
    ]
    return f"{text} Under {RELIABLE}, and so noisy for comparing participants: {', '.join(noisy)}." if noisy else text


def survey_sentences(donation: Donation) -> list[str]:
    """The clear associations of each survey column, the strongest first."""
    if count := donation.survey_columns_left_out:
        return [f"The survey has {count} columns of numbers. Name those to set against the measures with --survey."]
    sentences, unrelated = [], []
    for column in dict.fromkeys(own.column for own in donation.associations):
        clear = [own for own in donation.associations if own.column == column and _is_clear(own)]
        clear.sort(key=lambda own: -abs(own.estimate.mean))
        named = [f"{DONATION_MEASURES[own.measure].words} {show(own.estimate, '+z.2f')}" for own in clear[:_NAMED]]
        more = f"; and {len(clear) - _NAMED} more" if len(clear) > _NAMED else ""
        if clear:
            sentences.append(f"The survey's {column} is clearly correlated with: {'; '.join(named)}{more}.")
        else:
            unrelated.append(column)
    if unrelated:
        sentences.append(f"No measure is clearly correlated with the survey's {', '.join(unrelated)}.")
    return sentences


def cuts_table(donation: Donation) -> Table:
    """Minutes a day under each cut."""
    used = "As given" if donation.cut_is_given else "As estimated"
    rows: list[list[Cell]] = [
        [used, own.minutes_per_day, None, None]
        if own.cut_minutes is None
        else [f"{own.cut_minutes:g} min", own.minutes_per_day, own.change, own.agreement]
        for own in donation.cuts
    ]
    return Table({"Cut": "", "Minutes a day": ".1f", "Change": "+z.1%", "Agreement in rank": ".3f"}, rows)


def donation_tables(donation: Donation) -> dict[str, Table]:
    """Those that have rows."""
    reliability: list[list[Cell]] = [
        [DONATION_MEASURES[name].heading, own.participants, own.estimate] for name, own in donation.reliability.items()
    ]
    survey: list[list[Cell]] = [
        [own.column, DONATION_MEASURES[own.measure].heading, own.participants, own.estimate, own.p_value]
        for own in donation.associations
    ]
    exports: list[list[Cell]] = [[f"Read: {platform}", count] for platform, count in donation.platforms.items()]
    exports += [[f"Left out: {cause}", count] for cause, count in donation.unusable.items()]
    numbers = {"Participants": "", "Rank correlation": "+z.2f", "Adjusted p": ".3f"}
    tables = {
        "donation_reliability": Table({"Measure": "", "Participants": "", "Reliability": ".2f"}, reliability),
        "donation_survey": Table({"Survey column": "", "Measure": ""} | numbers, survey, sectioned=True),
        "donation_cuts": cuts_table(donation),
        "donation_exports": Table({"Exports": "", "Participants": ""}, exports),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _is_clear(association: Association) -> bool:
    return association.estimate.low > 0 or association.estimate.high < 0
