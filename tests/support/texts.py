"""Text of the kinds that users bring. A model wrote it."""

# ruff: noqa: RUF001
TEXTS = {
    "Chinese": "木木，把客厅的灯调暗一点。\n明天早上七点半叫我起床，别忘了带伞！\n“饕餮”这两个字怎么写？𠮷野家在哪儿？",
    "English": "I'd like the kitchen lights at 40%, and don't wake me before 7:30.\nThey've moved it to 3 May.",
    "code": 'def mean(xs: list) -> float:\n\treturn sum(xs) / len(xs)  # "NaN"?\r\n\nif (a->b[i] <= 0x1F) { n++; }',
    "emoji": "Good night 🌙😴\n👩‍👩‍👧 went home 🇨🇳🇩🇪 👍🏽 ❤️ 1️⃣",
}
