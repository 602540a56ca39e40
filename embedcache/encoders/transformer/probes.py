"""Texts on which a fast path must agree with the reference before it is trusted."""

from __future__ import annotations

import numpy as np

from embedcache.encoders.base import unit
from embedcache.keys import Span

MIN_CENTRED_COSINE = 0.98

AWKWARD = (
    "",
    "  Spaces, CAPITALS\tand a\nline break stay as they are. ",
    "Ein Café am Fluß, 河岸, берег, <pad> [PAD] and 🙂.",
    "The committee met again on Tuesday to go over the same long list of repairs. " * 3,
    "The members met on Friday to go over another long list of costs. " * 3,  # Cut to one length.
)

_SENTENCES = (
    "The ferry leaves the harbour at seven every morning.",
    "She keeps her savings in a small bank near the station.",
    "Two dogs are chasing a red ball across wet grass.",
    "Inflation slowed to 2.4% in March, the statistics office said on Friday.",
    "I honestly can't tell whether this novel is brilliant or just very long!",
    "Preheat the oven, then fold the beaten egg whites into the batter.",
    "Why does my laptop lose its connection after waking from sleep?",
    "The court dismissed the appeal and ordered the company to pay all costs.",
    "Cells divide more slowly when the culture is kept below twenty degrees.",
    "He scored twice in the second half, but his team still lost the final.",
    "Protesters block main road as talks collapse",
    "Thanks so much, see you tomorrow",
    "In the old days the miller's daughter would walk down to the river at dusk, and the "
    "villagers, who had little else to talk of, would invent a new reason for it every week.",
    "A violin lies forgotten on the back seat of a taxi.",
    "Der Zug nach Hamburg hat heute zwanzig Minuten Verspätung.",
    "Los niños plantaron tomates detrás de la escuela.",
    "Nous avons repeint la cuisine pendant les vacances.",
    "Вчера вечером в городе выпал первый снег.",
    "这家 工厂 每年生产三万辆自行车。",
    "Hon glömde nycklarna i sommarstugan igen.",
)

# Kept apart from the probes, so that int8 is not checked on what it was fitted to.
CALIBRATION = (
    "A man is slicing onions while his daughter sets the table.",
    "Shares in the airline fell sharply after it cut its forecast for 2031.",
    "What is the quickest way to get from the airport to the old town?",
    "It was a dark, wet evening, and nobody in the house had thought to light the lamps; so "
    "that when the stranger knocked, they all sat still and hoped that he would go away.",
    "Install the driver, restart the machine, and check the log (see section 4.2).",
    "lol that was the worst film ever, never again!!",
    "Patients who received the lower dose reported fewer side effects.",
    "Minister resigns over leaked letters",
    '"You promised," she said, "and I believed you."',
    "The river rises in the northern hills and flows south for 340 km to the sea.",
    "Three women in blue jackets are waiting at a bus stop.",
    "This album has some good songs, but the sound is thin and the lyrics are dull.",
    "Die Mannschaft trainiert seit Montag wieder auf dem alten Platz am Wald.",
    "El ayuntamiento aprobó ayer un nuevo plan de vivienda para los jóvenes.",
    "Il pleut depuis trois jours et la rivière commence à déborder.",
    "Он долго стоял у окна и смотрел, как рабочие разгружают машину.",
    "会议决定，明年将扩大农村地区的教育投资。",
    "Vi gikk over fjellet før det ble mørkt, og fant hytta til slutt.",
    "सरकार ने किसानों के लिए नई योजना की घोषणा की है।",
    "وصل القطار إلى المحطة قبل الموعد بعشر دقائق.",
)


def _second_word(sentence: str) -> Span:
    start = sentence.index(" ") + 1
    return Span(sentence, start, sentence.index(" ", start))


SENTENCES = tuple(map(_second_word, _SENTENCES))
LONG = Span(" ".join(_SENTENCES * 8), 4, 9)  # Over 2,000 tokens.
# Shards record the hash of these texts' token ids, so the list must never change.
ALL = (*AWKWARD, *_SENTENCES, *CALIBRATION, "ﬁne\u00a0ＡＢＣ  e\u0301\u200b\r\n ½ ")


def centred_cosine(true: np.ndarray, approximate: np.ndarray) -> float:
    """The mean cosine once the mean vector is removed.

    Many models' vectors all point one way, so a plain cosine stays near 1 even when all
    that tells texts apart has been lost.
    """
    centre = true.mean(axis=0)
    if np.allclose(true, centre, atol=1e-6):  # The first token at layer 0 is a constant.
        centre = np.zeros_like(centre)
    return float((unit(true - centre) * unit(approximate - centre)).sum(axis=1).mean())
