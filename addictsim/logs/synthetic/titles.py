"""Titles that tell a video's quality, and videos that are shown only once."""

import numpy as np
import polars as pl

from addictsim.logs.sessions import SessionConfig, Split, with_sessions
from addictsim.logs.synthetic.world import World, grade_of, population_of

TITLES = {
    "english": [
        ("boring tax form tutorial", "dull guide to filing revenue paperwork"),
        ("slow council meeting recording", "tedious footage from a municipal session"),
        ("tiresome insurance sales pitch", "wearying advert for accident coverage"),
        ("blurry empty parking lot", "fuzzy deserted car garage"),
        ("long printer repair lecture", "lengthy talk on fixing copiers"),
        ("routine weather report", "everyday rain forecast"),
        ("ordinary morning bus ride", "normal early commute by coach"),
        ("plain house cleaning tips", "simple home tidying advice"),
        ("decent quick dinner recipe", "okay fast supper dish"),
        ("pleasant mountain hike", "nice alpine walk"),
        ("clever card trick", "smart magic illusion"),
        ("great street dance battle", "excellent hip hop contest"),
        ("cute puppy meets baby", "adorable little dog greets infant"),
        ("hilarious prank goes wrong", "very funny practical joke backfires"),
        ("amazing last second goal", "incredible final moment soccer strike"),
        ("breathtaking shark rescue", "stunning mission saves ocean predator"),
    ],
    "chinese": [
        ("无聊的报税教程", "乏味缴款填表指南"),
        ("冗长的议会录像", "拖沓市政座谈影片"),
        ("烦人的保险推销", "讨厌理赔产品广告"),
        ("模糊的空停车场", "朦胧荒凉泊位"),
        ("打印机维修讲课", "办公设备故障排除培训"),
        ("例行天气预报", "每日晴雨消息"),
        ("普通的早班巴士", "平常清晨乘公交"),
        ("简单的家务技巧", "基本房间整理窍门"),
        ("不错的晚餐食谱", "挺好夜饭做法"),
        ("愉快的登山之旅", "舒心爬峰远足"),
        ("巧妙的纸牌魔术", "高明扑克戏法"),
        ("精彩的街舞比赛", "出色嘻哈对决"),
        ("可爱的小狗遇见婴儿", "呆萌幼犬碰到宝宝"),
        ("爆笑的恶作剧", "超逗整蛊翻船"),
        ("惊人的绝杀进球", "神奇终局射门得分"),
        ("震撼的鲨鱼救援", "叹为观止海洋猛兽脱困"),
    ],
}
"""By language and grade of quality, from the worst: a title, and the same in other words. No word or Chinese character
of the second kind occurs in any title of the first."""


def with_titles_and_new_videos(log: pl.DataFrame, world: World) -> pl.DataFrame:
    """A new video has the traits of one in the catalogue, whose id is its own modulo `world.videos`."""
    rng, video = np.random.default_rng([world.seed, 12]), log["video_id"].to_numpy()
    is_new, is_reworded = rng.random((2, len(log))) < [[world.new_share], [world.unseen_titles]]
    if world.unseen_titles:
        rows = log.select("timestamp", user="user_id").with_row_index()
        is_reworded &= with_sessions(rows, SessionConfig()).sort("index")["split"].to_numpy() == Split.TEST
    if world.titles:
        titles = pl.Series([title for pair in TITLES[world.titles] for title in pair])
        grade = grade_of(population_of(world).quality[video] / (world.video_spread or 1))
        log = log.with_columns(title=titles.gather(2 * grade + is_reworded))
    return log.with_columns(video_id=video + (is_new | is_reworded) * world.videos * (1 + rng.permutation(len(log))))
