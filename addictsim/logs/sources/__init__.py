"""The public data sets: how each is recognised, and its quirks."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import polars as pl

_CHINA = "Asia/Shanghai"


@dataclass(frozen=True)
class SideTable:
    """A data set's table of users or videos."""

    kind: str
    """`user_id` or `video_id`."""
    patterns: tuple[str, ...]
    """Where it lies, as globs relative to the log's folder. The first that matches counts."""
    key: str
    columns: tuple[str | pl.Expr, ...]
    """What is worth keeping. Encrypted features would only add comparisons that nobody can interpret."""
    stray_returns: bool = False
    """Its text holds carriage returns that do not end a row."""


@dataclass(frozen=True)
class Dataset:
    """How one public data set is recognised and read."""

    name: str | None = None
    signature: tuple[str, ...] = ()
    """The columns by which it is recognised."""
    columns: dict[str, str] = field(default_factory=dict)
    """As `ReadConfig.columns`, which overrides it. Optional columns may be absent."""
    prepare: Callable[[pl.DataFrame], pl.DataFrame] | None = None
    provides: tuple[str, ...] = ()
    """The columns that `prepare` adds."""
    sides: tuple[SideTable, ...] = ()
    profile: tuple[str, ...] = ()
    editions: tuple[str, ...] = ()
    """Parts of file names that mark separate logs, which are never merged. The first one present is read."""
    sampled_unless: tuple[str, ...] = ("",)
    """The log holds only some of each feed, unless its files' names contain one of these."""
    timezone: str | None = None
    watch_from_gaps: bool = False
    rows_share_a_view: bool = False
    notes: tuple[str, ...] = ()


def _text(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.strip_chars().str.strip_suffix(".0")


def _known(column: str) -> pl.Expr:
    return _text(column).replace(["-124", "UNKNOWN", "unknown"], [None] * 3)


def _first_number(column: str) -> pl.Expr:
    """The first of a video's tags, written as 12,65 or [27, 9]."""
    return _text(column).str.extract(r"(-?\d+)").replace("-124", None)


_RESIDENCE = _known("fre_community_type").replace({"乡村": "rural", "镇区": "town", "城区": "urban"})
_KUAISHOU_USERS = tuple(
    _known(column)
    for column in (
        *("user_active_degree", "is_live_streamer", "is_video_author", "follow_user_num_range"),
        *("fans_user_num_range", "friend_user_num_range", "register_days_range"),
    )
)
_TAOBAO_GENDER = _text("final_gender_code").replace({"1": "male", "2": "female"})
_TAOBAO_PROFILE = ("age_level", "pvalue_level", "shopping_level", "occupation", "new_user_class_level")
_QILIN_LIST = "rec_result_details_with_idx"
_QILIN_FIELDS = ("note_idx", "position", "click", "page_time", "request_timestamp")


def _prepare_thu(rows: pl.DataFrame) -> pl.DataFrame:
    # A video can have two top categories. The least is the same in every view of it, whatever the order of the rows.
    fixes = [_RESIDENCE, pl.col("root_id").min().over("pid")]
    fixes.append(pl.col("tag_name").cast(pl.String).drop_nulls().unique().sort().str.join(", ").over("pid"))
    return rows.with_columns(fix for fix in fixes if fix.meta.output_name() in rows.columns)


def _prepare_qilin(rows: pl.DataFrame) -> pl.DataFrame:
    """One row per note shown. The notes of a request are a list in Parquet, and a printed NumPy array in CSV."""
    notes = pl.col(_QILIN_LIST)
    rows = rows.select(pl.col("^(user|session|request)_idx$"), notes)
    if rows[_QILIN_LIST].dtype == pl.String:
        # NumPy prints only the ends of a long array. That mark is kept as a row, to be counted as unusable.
        rows = rows.with_columns(notes.str.extract_all(r"\{[^{}]*\}|\.\.\.")).explode(_QILIN_LIST, empty_as_null=True)
        value = r"""['"]:\s*(?:np\.\w+\()?([^,})]*)"""
        fields = [notes.str.extract(f"['\"]{name}{value}").alias(name) for name in _QILIN_FIELDS]
    else:
        rows, fields = (
            rows.explode(_QILIN_LIST, empty_as_null=True),
            [notes.struct.field(name) for name in _QILIN_FIELDS],
        )
    dwell, clicked = pl.col("page_time").cast(pl.Float64, strict=False), _text("click") != "0"
    return (
        rows.with_columns(fields)
        .with_columns(page_time=pl.when(~clicked).then(0.0).when(dwell > 0).then(dwell))
        .drop(_QILIN_LIST)
    )


def _prepare_taobao(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.rename({"userid": "user"}) if "user" not in rows.columns and "userid" in rows.columns else rows
    return rows.with_columns(_TAOBAO_GENDER) if "final_gender_code" in rows.columns else rows


DATASETS = (
    Dataset(
        "SegMM",
        ("user_id", "video_id", "time_ms", "duration_ms", "playing_time"),
        {"timestamp": "time_ms:ms", "watch_seconds": "playing_time:ms", "duration_seconds": "duration_ms:ms"},
    ),
    Dataset(
        "KuaiRand",
        ("user_id", "video_id", "time_ms", "play_time_ms", "duration_ms", "is_rand", "tab"),
        {"timestamp": "time_ms:ms", "watch_seconds": "play_time_ms:ms", "duration_seconds": "duration_ms:ms"}
        | {"click": "is_click", "surface": "tab", "randomised": "is_rand", "category": "tag"},
        sides=(
            SideTable("user_id", ("user_features*",), "user_id", _KUAISHOU_USERS),
            SideTable("video_id", ("video_features_basic*",), "video_id", (_first_number("tag"), "video_type")),
        ),
        editions=("_pure", "_1k", "_27k"),
        sampled_unless=("_1k", "_27k"),
        timezone=_CHINA,
        notes=("KuaiRand derives is_click from watch time. A video's category is its first tag.",),
    ),
    Dataset(
        "KuaiRec",
        ("user_id", "video_id", "play_duration", "video_duration", "timestamp", "watch_ratio"),
        {"watch_seconds": "play_duration:ms", "duration_seconds": "video_duration:ms", "category": "feat"}
        | {"age": "age_range", "income": "mod_price", "residence": "fre_community_type"}
        | {"title": "caption", "tags": "topic_tag"},
        sides=(
            SideTable("user_id", ("user_features.*",), "user_id", _KUAISHOU_USERS),
            SideTable(
                "user_id",
                ("user_features_raw.*", "../user_features_raw.*", "../../user_features_raw.*"),
                "user_id",
                (_known("gender"), _known("age_range"), _known("mod_price"), _RESIDENCE),
            ),
            SideTable("video_id", ("item_categories.*",), "video_id", (_first_number("feat"),)),
            SideTable("video_id", ("kuairec_caption_category.*",), "video_id", (_known("caption"), "topic_tag"), True),
        ),
        editions=("small_matrix", "big_matrix"),
        sampled_unless=(),
        timezone=_CHINA,
    ),
    Dataset(
        "THU",
        ("user_id", "pid", "exposed_time", "watch_time", "duration"),
        {"video_id": "pid", "timestamp": "exposed_time", "watch_seconds": "watch_time:s", "category": "root_id"}
        | {"duration_seconds": "duration:s", "income": "mod_price", "residence": "fre_community_type"}
        | {"tags": "tag_name"},
        _prepare_thu,
        profile=("fre_city_level",),
        # The publisher spells the full log's name with two letters swapped.
        editions=("interaction_filtered", "interaciton_filtered", "interaction.", "interaction_sampled"),
        sampled_unless=("interaction_filtered", "interaciton_filtered", "interaction."),
        timezone=_CHINA,
        rows_share_a_view=True,
        notes=("The price of the user's phone stands in for income.",),
    ),
    Dataset(
        "Qilin",
        ("user_idx", _QILIN_LIST),
        {"user_id": "user_idx", "video_id": "note_idx", "timestamp": "request_timestamp", "title": "note_title"}
        | {"watch_seconds": "page_time:s", "duration_seconds": "video_duration:s", "category": "taxonomy1_id"}
        | {"surface": "note_type"},
        _prepare_qilin,
        _QILIN_FIELDS,
        sides=(
            SideTable("user_id", ("user_feat.*", "../user_feat/*"), "user_idx", ("gender", "age", "platform")),
            SideTable(
                "video_id",
                ("notes.*", "../notes/*"),
                "note_idx",
                (
                    "note_title",
                    "video_duration",
                    "taxonomy1_id",
                    _text("note_type").replace({"1": "text", "2": "video"}),
                ),
            ),
        ),
        sampled_unless=(),
        timezone=_CHINA,
        notes=("Each note of a request counts as a row. One that was shown but not clicked has a watch time of 0.",),
    ),
    Dataset(
        "Taobao",
        ("time_stamp", "adgroup_id", "pid", "clk"),
        {"user_id": "user", "video_id": "adgroup_id", "timestamp": "time_stamp", "duration_seconds": "none"}
        | {"click": "clk", "surface": "pid", "category": "cate_id", "gender": "final_gender_code"},
        _prepare_taobao,
        ("user",),
        sides=(
            SideTable("user_id", ("user_profile.*",), "userid", (_TAOBAO_GENDER, *_TAOBAO_PROFILE)),
            SideTable("video_id", ("ad_feature.*",), "adgroup_id", ("cate_id",)),
        ),
        profile=_TAOBAO_PROFILE,
        sampled_unless=(),
        timezone=_CHINA,
        watch_from_gaps=True,
    ),
)
OWN_LOG = Dataset()


def recognise(columns: Collection[str]) -> Dataset:
    """The data set that has these columns, or else `OWN_LOG`."""
    return next((dataset for dataset in DATASETS if set(dataset.signature) <= set(columns)), OWN_LOG)
