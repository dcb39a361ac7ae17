"""Exports as the platforms write them and as people hand them in, written out here and not by the generator."""

import io
import json
import struct
import zipfile
from datetime import UTC, datetime, timedelta, timezone

import pytest

from addictsim.logs.sources.exports import Problem, entries
from addictsim.logs.sources.exports.histories import read_histories
from addictsim.logs.sources.exports.participants import find_participants
from addictsim.logs.sources.exports.study import read_exports

TIMES = [1_700_000_000 + 17 * k for k in range(40)]
DECOYS = [1_600_000_000 + 9 * k for k in range(60)]


def clock(seconds, spec="%Y-%m-%d %H:%M:%S"):
    return datetime.fromtimestamp(seconds, UTC).strftime(spec)


def links(times, date="Date", link="Link"):
    return [{date: clock(t), link: f"https://www.tiktokv.com/share/video/{t}/"} for t in times]


def tiktok(times=TIMES, activity="Activity", history="Video Browsing History", **dumping):
    likes, posts = {"ItemFavoriteList": links(DECOYS)}, {"Videos": {"VideoList": links(DECOYS)}}
    said = {"Comments": {"CommentsList": [{"Comment": '"Watch History": {"VideoList": [ \ud83d'}]}}
    own = {history: {"App": 1, "VideoList": times and links(times)}} if history else {}
    return json.dumps({"Comment": said, "Video": posts, activity: {"Like List": likes, **own}}, **dumping)


def text(times=TIMES, date="Date", link="Link", zone=""):
    return "".join(f"{date}: {own['Date']}{zone}\n{link}: {own['Link']}\n\n" for own in links(times))


def activity(t, title, link=None, header="YouTube", **more):
    entry = {"header": header, "title": title, "time": clock(t, "%Y-%m-%dT%H:%M:%S.123Z"), "products": ["YouTube"]}
    return entry | ({"titleUrl": link} if link else {}) | more


def youtube(times=TIMES, title="Watched {}", deleted="Watched a video that has been removed", ad="From Google Ads"):
    watch, channel = "https://www.youtube.com/watch?v=", [{"name": "Chan }, {", "url": "https://youtube.com/c"}]
    listed = [activity(t, title.format(f'“{t}” "é"'), f"{watch}{t}", subtitles=channel) for t in times[2:]]
    listed += [activity(times[0], deleted), activity(times[1], title.format(1), "https://youtube.com/shorts/a")]
    listed += [activity(t + 3, title.format(t), f"{watch}ad", details=[{"name": ad}]) for t in times[:5]]
    listed += [
        activity(times[6] + 1, "Viewed a post", "https://www.youtube.com/post/Ug"),
        activity(times[7] + 1, "Answered survey question"),
        activity(times[8] + 1, "Liked a clip", f"{watch}liked"),
        activity(times[9] + 1, title.format("a song"), "https://music.youtube.com/watch?v=s", "YouTube Music"),
    ]
    return json.dumps(listed, ensure_ascii=False, indent=2)


def searches():
    found = [activity(t, "Searched for video", "https://www.youtube.com/results?search_query=x") for t in DECOYS]
    advertisement = activity(5, "Watched x", "https://www.youtube.com/watch?v=x", details=[{"name": "From Google Ads"}])
    return json.dumps([advertisement, *found])


def instagram_old(times=TIMES, author="Author", time="Time"):
    fields = [{author: {"value": "a", "timestamp": 0}, time: {"value": "", "timestamp": t}} for t in times]
    listed = [{"title": "", "string_map_data": own} for own in fields]
    return json.dumps({"impressions_history_videos_watched": listed})


def instagram_new(times=TIMES):
    owner = {"dict": [{"dict": [{"label": "Name", "value": "n"}], "title": ""}], "title": "Owner"}
    return json.dumps([{"timestamp": t, "label_values": [{"label": "URL", "value": f"u{t}"}, owner]} for t in times])


def packed(files, method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", method) as archive:
        for name, own in files.items():
            archive.writestr(name, own)
    return content.getvalue()


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def lower_keys(value):
    if isinstance(value, dict):
        return {key.lower(): lower_keys(own) for key, own in value.items()}
    return [lower_keys(own) for own in value] if isinstance(value, list) else value


def with_offsets():
    zone = timezone(timedelta(hours=-3, minutes=-30))
    own = [{"time": datetime.fromtimestamp(t, zone).isoformat()} for t in TIMES]
    return json.dumps([activity(0, "Watched x", "https://youtu.be/x") | time for time in own])


GERMAN = youtube(title="{} angesehen", deleted="Ein Video angesehen, das entfernt wurde", ad="Von Google Anzeigen")
JAPANESE = youtube(title="{} を視聴しました", deleted="削除済みの動画を視聴しました")
USABLE = {
    "tiktok": {"user_data.json": tiktok()},
    "tiktok, new": {"a/b/user_data_tiktok.json": tiktok(TIMES[::-1], "Your Activity", "Watch History", indent=2)},
    "tiktok, lower case": {"user_data.json": json.dumps(lower_keys(json.loads(tiktok())))},
    "tiktok, duplicates": {"user_data.json": tiktok(TIMES + TIMES[5:20])},
    "tiktok, renamed, with a mark": {"mine.json": tiktok().encode("utf-8-sig"), "notes.txt": "hello"},
    "tiktok, downloaded twice": {"a/user_data.json": tiktok(TIMES[:35]), "b/user_data.json": tiktok(TIMES[5:])},
    "tiktok, packed twice": {"TikTok_Data.zip": packed({"user_data.json": tiktok()})},
    "tiktok, macOS": {"user_data.json": tiktok(), "__MACOSX/._user_data.json": b"\0\5", ".DS_Store": b"\0"},
    "text": {"T/Activity/Watch History.txt": text(), "T/Activity/Like List.txt": text(DECOYS)},
    "text, Dutch": {"Kijkgeschiedenis.txt": text(date="Datum", zone=" UTC"), "Likelijst.txt": text(DECOYS)},
    "text, Spanish": {
        "Historial de visualizaciones.txt": text(date="Fecha", link="Enlace"),
        "Lista de Me gusta.txt": text(DECOYS, "Fecha", "Enlace"),
        "Historial de compartidos.txt": text(DECOYS, "Fecha", "Enlace"),
    },
    "text, Notepad": {"Browsing History.txt": text(link="Video Link").replace("\n", "\r\n").encode("utf-16")},
    "youtube": {"Takeout/Y/history/watch-history.json": youtube(), "Takeout/Y/history/search-history.json": searches()},
    "youtube, German": {"Takeout/Y/Suchverlauf.json": searches(), "Takeout/Y/Wiedergabeverlauf.json": GERMAN},
    "youtube, Japanese": {"検索履歴.json": searches(), "再生履歴.json": JAPANESE, "archive_browser.html": "<html>"},
    "youtube, offsets": {"watch-history.json": with_offsets()},
    "instagram, old": {"ads_and_topics/videos_watched.json": instagram_old(TIMES[::-1])},
    "instagram, Dutch": {"videos_watched.json": instagram_old(TIMES * 2, "Auteur", "Tijd")},
    "instagram, new": {"x/videos_watched.json": instagram_new(), "x/ads_viewed.json": instagram_new(DECOYS)},
    "instagram, parts": {
        "videos_watched_1.json": instagram_new(TIMES[:22]),
        "videos_watched_2.json": instagram_new(TIMES[22:]),
    },
}
UNUSABLE = {
    "no section": ({"user_data.json": tiktok(history=None)}, Problem.NO_HISTORY),
    "null": ({"user_data.json": tiktok(None)}, Problem.NO_HISTORY),
    "empty list": ({"user_data.json": tiktok([])}, Problem.NO_HISTORY),
    "a sentence": ({"Watch History.txt": "You have no data in this section\n"}, Problem.NO_HISTORY),
    "only likes": ({"Like List.txt": text(DECOYS)}, Problem.NO_HISTORY),
    "only searches": ({"Takeout/Suchverlauf.json": searches(), "archive_browser.html": "<p>"}, Problem.NO_HISTORY),
    "only posts": ({"ads_and_topics/posts_viewed.json": instagram_new(DECOYS)}, Problem.NO_HISTORY),
    "youtube, empty": ({"watch-history.json": "[]"}, Problem.NO_HISTORY),
    "instagram, empty": ({"videos_watched.json": instagram_old([])}, Problem.NO_HISTORY),
    "youtube, HTML": ({"Takeout/YouTube/Verlauf/Wiedergabeverlauf.html": "<html>"}, Problem.YOUTUBE_HTML),
    "instagram, HTML": ({"ads_and_topics/videos_watched.html": "<html>"}, Problem.INSTAGRAM_HTML),
    "tiktok, cut": ({"user_data.json": tiktok()[:-200]}, Problem.DAMAGED),
    "youtube, cut": ({"watch-history.json": youtube()[:-200]}, Problem.DAMAGED),
    "instagram, cut": ({"videos_watched.json": instagram_old()[:-30]}, Problem.DAMAGED),
    "wrong types": ({"watch-history.json": '[{"header": {"a": [1]}, "details": 3, "time": []}]'}, Problem.DAMAGED),
    "endless nesting": ({"watch-history.json": '[{"header": ' + "[" * 10**5 + "]" * 10**5 + "}]"}, Problem.DAMAGED),
    "two people": (
        {"a/user_data.json": tiktok(), "b/user_data.json": tiktok([t + 1 for t in TIMES])},
        Problem.SEVERAL_PEOPLE,
    ),
}


def in_study(tmp_path, files):
    """The participant P1, beside one who is usable."""
    found = find_participants(put(tmp_path, files | {"P2.zip": packed(USABLE["tiktok"])}))
    assert [participant.id for participant in found] == ["P1", "P2"]
    return found


def handed_in(files, as_zip):
    return {"P1.zip": packed(files)} if as_zip else {f"P1/{name}": own for name, own in files.items()}


def view_times(participant):
    (history,) = read_histories(participant.files, participant.root)
    return history.seconds[history.is_view].tolist()


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("name", USABLE)
def test_every_form_gives_the_views_and_nothing_else(tmp_path, name, as_zip):
    assert view_times(in_study(tmp_path, handed_in(USABLE[name], as_zip))[0]) == TIMES


@pytest.mark.parametrize("content", [tiktok(), youtube(), instagram_old(), instagram_new(), text()], ids=range(5))
def test_a_loose_file_is_a_participant_and_is_read_in_chunks(tmp_path, content, monkeypatch):
    monkeypatch.setattr(entries, "_CHUNK_BYTES", 300)
    files = {"P1.txt" if content.startswith("Date") else "P1.json": content, "README.txt": "x", "answers.csv": "a,b"}
    assert view_times(in_study(tmp_path, files)[0]) == TIMES


def test_what_is_left_out_is_counted_but_the_search_history_is_not(tmp_path):
    donated = read_exports(in_study(tmp_path, handed_in(USABLE["youtube, German"], True)), 60, None)
    assert donated.dropped == {"advertisement": 5, "not a view": 4}


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_export_is_named_with_its_cause_and_stops_nobody_else(tmp_path, name, as_zip):
    files, problem = UNUSABLE[name]
    donated = read_exports(in_study(tmp_path, handed_in(files, as_zip)), 60, None)
    assert donated.unusable == {"P1": problem}
    assert donated.participants["user_id"].to_list() == ["P2"]


def patched(archive, offset, form, value):
    """With a field of the last member's entry in the central directory changed."""
    content = bytearray(archive)
    struct.pack_into(form, content, archive.rindex(b"PK\1\2") + offset, value)
    return bytes(content)


def test_unusable_archives(tmp_path):
    good, bomb = packed(USABLE["tiktok"]), packed({"user_data.json": b" " * (20 << 20)})
    files = {
        "cut.zip": (good[:-40], Problem.DAMAGED),
        "flipped.zip": (good[:100] + b"\xff" * 9 + good[109:], Problem.DAMAGED),
        "nothing.zip": (b"", Problem.DAMAGED),
        "password.zip": (patched(good, 8, "<H", 1), Problem.ENCRYPTED),
        "bzip2.zip": (packed(USABLE["tiktok"], zipfile.ZIP_BZIP2), Problem.NOT_ZIP),
        "NA.zip": (good, Problem.NO_ID),
        "other.7z": (b"7z", Problem.NOT_ZIP),
        "page.html": ("<html>", Problem.HTML),
        "bomb.zip": (bomb, Problem.TOO_LARGE),
        "huge.zip": (patched(good, 24, "<I", 1 << 31), Problem.TOO_LARGE),
        "understated.zip": (patched(bomb, 24, "<I", 1000), Problem.DAMAGED),
    }
    beside = packed({"video.mp4": bytes(20 << 20)} | USABLE["tiktok"])
    put(tmp_path, {name: content for name, (content, _) in files.items()} | {"large video.zip": beside})
    (tmp_path / "empty").mkdir()
    donated = read_exports(find_participants(tmp_path), 60, None)
    expected = {name.partition(".")[0]: problem for name, (_, problem) in files.items()}
    assert donated.unusable == expected | {"empty": Problem.NO_HISTORY}
    assert donated.participants["user_id"].to_list() == ["large video"]
    for name in ("bomb", "cut", "password"):  # alone, they must not be taken for a log to unpack
        assert read_exports(find_participants(tmp_path / f"{name}.zip"), 60, None).unusable == {name: expected[name]}


@pytest.mark.parametrize("name", [name for name in USABLE if "downloaded" not in name and "packed" not in name])
def test_an_unpacked_export_is_one_person(tmp_path, name):
    (person,) = find_participants(put(tmp_path / "me", USABLE[name]))
    assert view_times(person) == TIMES


@pytest.mark.parametrize("as_zip", [True, False])
def test_participants_may_be_named_after_their_platform(tmp_path, as_zip):
    for name in ("tiktok", "youtube"):
        put(tmp_path, {path.replace("P1", name): own for path, own in handed_in(USABLE[name], as_zip).items()})
    assert [participant.id for participant in find_participants(tmp_path)] == ["tiktok", "youtube"]


def test_no_participant_is_missed_for_their_name(tmp_path):
    files = {"user_data.json": tiktok(), "user_data (1).json": tiktok(), "_x.zip": packed(USABLE["youtube"])}
    files |= {"_y/user_data.json": tiktok(), "__MACOSX/._x.zip": "", "_scripts/clean.R": ""}
    found = find_participants(put(tmp_path, files))
    assert {own.id: view_times(own) for own in found} == dict.fromkeys(
        ["_x", "_y", "user_data", "user_data (1)"], TIMES
    )


def test_an_archive_or_a_bare_file_is_one_person(tmp_path):
    files = {"me.zip": packed(USABLE["youtube"]), "me.json": instagram_new(), "me.txt": text()}
    for name in files:
        (person,) = find_participants(put(tmp_path, files) / name)
        assert (person.id, view_times(person)) == ("me", TIMES)
    assert len(find_participants(put(tmp_path / "glob", {"a.zip": files["me.zip"], "b.zip": b""}) / "*.zip")) == 2


def test_an_ordinary_log_is_not_taken_for_exports(tmp_path):
    row = json.dumps({"profile": {"age": 3}, "user_id": 1, "timestamp": 5}) + "\n"
    files = {"log.json": row * 3, "user_data.json": row, "old.zip": packed({"tiktok.csv": "a,b"}), "p.html": "<p>"}
    put(tmp_path, files)
    assert not any(find_participants(tmp_path / name) for name in ["", *files])


def test_one_participant_on_two_platforms_has_one_timeline(tmp_path):
    later = [t + 800 for t in TIMES]
    files = {"P1/tiktok.zip": packed(USABLE["tiktok"]), "P1/videos_watched.json": instagram_new(later)}
    donated = read_exports(in_study(tmp_path, files), 60, None)
    assert donated.participants.row(0)[:2] == ("P1", "Instagram and TikTok")
    assert donated.stretches.filter(user_id="P1")["views"].sum() == 80
    assert donated.stretches.filter(user_id="P1")["session_id"].n_unique() == 1
