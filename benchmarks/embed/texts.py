"""Texts for the embedding benchmarks, cut from a corpus such as WikiText's wiki.test.raw."""

import random
from pathlib import Path

# Model-written. They are for measuring only: tune on others.
OTHER_LANGUAGES = [
    "Où peut-on acheter du bois de chauffage déjà séché près de Besançon ?",
    "Die Brücke über die Mosel wurde nach dem Hochwasser für Fußgänger geöffnet.",
    "¿Cuántos años tarda un olivo en dar su primera cosecha?",
    "A reunião sobre o orçamento foi adiada para a próxima terça-feira.",
    "Zażółcone liście spadły na ścieżkę jeszcze przed końcem września.",
    "Fjellveien er stengt på grunn av snø, men fergen går som vanlig.",
    "İstanbul'dan Eskişehir'e giden hızlı tren saat kaçta kalkıyor?",
    "Phở bò được nấu từ xương hầm trong nhiều giờ với quế và hồi.",
    "Поезд прибыл на вокзал с опозданием на двадцать минут.",
    "Το μουσείο είναι κλειστό κάθε Δευτέρα του χειμώνα.",
    "今天下午的会议改到三楼的小会议室举行，请大家准时参加。",
    "如何保存木柴",
    "京都の紅葉は十一月の下旬がいちばんきれいだと言われています。",
    "パスワードを忘れた場合の再設定方法",
    "지하철 막차는 보통 자정 무렵에 출발합니다.",
    "تفتح المكتبة أبوابها في الساعة التاسعة صباحا.",
    "मानसून आम तौर पर जून की शुरुआत में केरल पहुँचता है।",
    "The café on 中山路 serves crème brûlée and 抹茶 lattes 🍵",
    "naïve Bayes vs. Schrödinger's résumé",
    "for (auto& x : rows) sum += x.size();  // O(n)",
]


def paragraphs(corpus: Path) -> list[list[str]]:
    """The words of each paragraph, without WikiText's spaces around punctuation."""
    text = corpus.read_text(encoding="utf-8")
    for mark in "-,.":
        text = text.replace(f" @{mark}@ ", mark)
    for mark in [",", ".", ";", ":", ")", "'s"]:
        text = text.replace(f" {mark}", mark)
    lines = (line.replace("( ", "(").split() for line in text.splitlines())
    return [words for words in lines if len(words) >= 20]


def cut(corpus: Path, count: int, shortest: int, longest: int, seed: int = 1) -> list[str]:
    """Runs of so many words, with a text in another language in every tenth place."""
    rng = random.Random(seed)
    source = paragraphs(corpus)
    texts = []
    for index in range(count):
        words = rng.choice(source)
        length = min(rng.randint(shortest, longest), len(words))
        start = rng.randint(0, len(words) - length)
        other = OTHER_LANGUAGES[index // 10 % len(OTHER_LANGUAGES)]
        texts.append(other if index % 10 == 9 else " ".join(words[start : start + length]))
    return texts


def queries(corpus: Path, count: int) -> list[str]:
    return cut(corpus, count, 3, 12)


def passages(corpus: Path, count: int) -> list[str]:
    return cut(corpus, count, 20, 160)
