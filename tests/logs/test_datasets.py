"""The public data sets, on made-up rows with their columns and quirks, and on real samples where at hand."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from addictsim.basics import InputError
from addictsim.logs.read import ReadConfig
from tests.support import read_log

ANY = ReadConfig(min_views=1)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.replace("|", "\n").encode() + b"\n")


def test_segmm_is_the_same_by_preset_and_by_mapping(tmp_path):
    header = "user_id,video_id,time_ms,duration_ms,playing_time,label_1D"
    write(tmp_path, {"s.csv": f"{header}|5,1,9000,12000,7001,[1 0]|5,2,4000,6000,6000,[1]|5,3,100,8000,50,[0]"})
    columns = {"timestamp": "time_ms:ms", "watch_seconds": "playing_time:ms", "duration_seconds": "duration_ms:ms"}
    for config in (ANY, ReadConfig(min_views=1, columns=columns)):
        log = read_log(tmp_path, config)
        assert log.facts.dataset == "SegMM" and log.facts.relative_clock
        assert log.views.select("watch_seconds", "click").rows() == [(7.001, True), (6, True), (0.05, False)]


def test_kuairand_merges_its_logs_and_finds_its_side_tables(tmp_path):
    header = "user_id,video_id,time_ms,is_click,play_time_ms,duration_ms,is_rand,tab"
    files = {
        "log_random_1k.csv": f"{header}|1,20,1650000050000,1,9000,0,1,1",
        "log_standard_1k.csv": f"{header}|1,21,1650000000000,0,0,15000,0,0|1,21,1650000000000,0,0,15000,0,0",
        "log_standard_27k_part1.csv": f"{header}|1,99,1650000090000,0,10,15000,0,0",
        "user_features_1k.csv": "user_id,user_active_degree,is_live_streamer,onehot_feat0|1,low_active,-124,3",
        "video_features_basic_1k.csv": 'video_id,tag|20,"31,5"|21,',
        "video_features_basic_27k.csv": "video_id,tag|21,8",
    }
    write(tmp_path / "data", files)
    log = read_log(tmp_path, ANY)
    assert log.views.select("watch_seconds", "duration_seconds", "category", "surface", "randomised").rows() == [
        (9, None, "31", "1", True),
        (0, 15, None, "0", False),
    ]
    assert log.profiles.to_dicts() == [{"user_id": "1", "user_active_degree": "low_active"}]
    assert log.facts.dropped == {"exact duplicate": 1} and not log.facts.sampled_feed
    assert log.facts.notes[-1].endswith("no part of this log: 2.")
    assert read_log(tmp_path / "data" / "log_random_1k.csv", ANY).views["category"].to_list() == ["31"]
    given = ReadConfig(min_views=1, videos=tmp_path / "data" / "video_features_basic_1k.csv")
    assert_frame_equal(read_log(tmp_path, given).views, log.views)


def test_kuairec_reads_one_matrix(tmp_path):
    header = "user_id,video_id,play_duration,video_duration,time,date,timestamp,watch_ratio"
    files = {
        "small_matrix.csv": f"{header}|4,2,9500,5000,x,20200801.0,1596240000.25,1.9|4,3,100,5000,,,,0.02",
        "big_matrix.csv": f"{header}|4,3,1000,5000,x,20200801,1596240100.5,0.2",
        "item_categories.csv": 'video_id,feat|2,"[14, 6]"',
        "kuairec_caption_category.csv": 'video_id,caption,topic_tag|1,x,[]|2,早\r安,"[猫,狗]"',
    }
    write(tmp_path / "KuaiRec 2.0" / "data", files)
    raw = "user_id,gender,age_range,mod_price,fre_community_type|4,F,12-17,1500,乡村"
    write(tmp_path, {"user_features_raw.csv": raw})
    log = read_log(tmp_path, ANY)
    assert log.views.select("watch_seconds", "category", "title", "tags").rows() == [(9.5, "14", "早 安", "猫, 狗")]
    assert log.views["timestamp"].dt.epoch("ms")[0] == 1596240000250
    assert log.profiles.select("gender", "age", "income", "residence").row(0) == ("F", 12, 1500, "rural")
    assert log.facts.dropped == {"no timestamp": 1} and log.facts.sampled_feed


@pytest.mark.parametrize("name", ["interaction_filtered.csv", "interaciton_filtered.csv"])
def test_thu_collapses_the_rows_of_a_view(tmp_path, name):
    header = "\ufeffuser_id,pid,root_id,exposed_time,watch_time,duration,click,tag_name,title,age,fre_community_type"
    rows = [f'8,3,{root},1663000000,12,40.5,True,{tag},"一|二",33,镇区' for root, tag in ((7, "a"), (4, "a"), (4, "b"))]
    write(tmp_path, {name: "|".join([header, *rows]), "interaction_sampled.csv": "|".join([header, rows[0]])})
    log = read_log(tmp_path, ANY)
    assert log.views.select("video_id", "click", "category", "title", "tags").rows() == [
        ("3", True, "4", "一\n二", "a, b")
    ]
    assert log.profiles.row(0) == ("8", 33, "town") and not log.facts.sampled_feed
    assert log.facts.dropped == {"another row of the same view": 2}


def test_qilin_is_the_same_as_parquet_and_as_printed_arrays(tmp_path):
    shown = [(1, 14.5), (0, float("nan")), (1, 0.0), (1, -1.0), (1, 6.0)]
    notes = [
        {"click": click, "note_idx": i, "page_time": dwell, "position": i, "request_timestamp": 1732000000000 + i}
        for i, (click, dwell) in enumerate(shown)
    ]
    printed = "[" + "\n ".join(map(str, notes)) + "]"
    files = {
        "notes/train-0.csv": "note_idx,note_type,video_duration,taxonomy1_id|0,2.0,25.0,abc|1,1,0,None|4,1,0,nan",
        "user_feat/train-0.csv": "gender,age,dense_feat1,user_idx|male,16-18,0.5,9",
    }
    write(tmp_path, files)
    (folder := tmp_path / "recommendation_train").mkdir()
    pl.DataFrame({"user_idx": [9], "rec_result_details_with_idx": [notes]}).write_parquet(folder / "a.parquet")
    pl.DataFrame({"user_idx": [9], "rec_result_details_with_idx": [printed]}).write_csv(folder / "a.csv")
    for name in ("a.parquet", "a.csv"):
        log = read_log(folder / name, ANY)
        assert log.views.select("watch_seconds", "duration_seconds", "category", "surface").rows() == [
            (14.5, 25, "abc", "video"),
            (0, None, None, "text"),
            (6, None, None, "text"),
        ]
        assert (log.facts.rows_read, log.facts.dropped) == (5, {"no watch time": 2})
        assert log.profiles.row(0) == ("9", "male", 16)


def test_taobao_takes_watch_time_from_gaps(tmp_path):
    files = {
        "raw_sample.csv": "user,time_stamp,adgroup_id,pid,nonclk,clk|6,1494100040,1,a_1,1,0|6,1494100000,2,a_1,0,1",
        "ad_feature.csv": "adgroup_id,cate_id,price|2,77,9.9",
        "user_profile.csv": "userid,final_gender_code,age_level,new_user_class_level |6,2,3,4",
    }
    write(tmp_path, files)
    log = read_log(tmp_path, ANY)
    assert log.views.select("watch_seconds", "duration_seconds", "click", "category").rows() == [(40, None, True, "77")]
    assert log.profiles.to_dicts() == [{"user_id": "6", "gender": "female", "age_level": 3, "new_user_class_level": 4}]
    assert log.facts.watch_from_gaps


@pytest.mark.parametrize(
    ("folder", "min_views", "counts"),
    [
        ("segmm", 1, (10_000, 10_000, 37)),
        ("kuairand-pure", 1, (169_924, 169_924 - 4_050 - 321, 18_877)),
        ("kuairec", 1, (1_000, 1_000, 1)),
        ("thu", 1, (7_491, 699, 170)),
        ("thu", 5, (7_491, 251, 44)),
        ("qilin", 1, (192, 169, 20)),
    ],
)
def test_real_samples_give_their_known_counts(shared_data, folder, min_views, counts):
    log = read_log(shared_data / folder, ReadConfig(min_views=min_views))
    assert (log.facts.rows_read, len(log.views), len(log.profiles)) == counts


def test_the_real_taobao_sample_is_too_thin(shared_data):
    with pytest.raises(InputError, match="too thin: none of its 100 rows"):
        read_log(shared_data / "taobao", ANY)
