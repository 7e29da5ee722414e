"""What lower precision cost: by output, and by layer."""

import math
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from graphferry.verification.accuracy.figures import Accuracy, LayerLoss
from graphferry.verification.reporting.page.markup import svg, tag

_WIDTH, _HEIGHT = 880, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 860, 16, 240
_SPAN, _TICK = 40, 10  # dB


def loss_sections(accuracy: Accuracy) -> Iterator[Element]:
    yield tag("h2", f"Loss with {accuracy.precision}" if accuracy.precision else "Loss")
    if accuracy.outputs:
        yield tag("table", *(tag("tr", tag("td", x.name), tag("td", str(x))) for x in accuracy.outputs), id="loss")
    yield from (tag("p", line) for line in accuracy.lines())
    if accuracy.layers:
        yield tag("h2", "Loss by layer")
        legend = "The SNR of the worst output when one layer alone is rounded: the taller its bar, the more it costs."
        yield tag("p", legend + " Hollow bars were kept wide." * bool(accuracy.wide_layers), class_="faint")
        yield _bars(accuracy.layers)


def _bars(layers: Sequence[LayerLoss]) -> Element:
    worst = _TICK * math.floor(min(layer.snr_db for layer in layers) / _TICK)
    step = (_RIGHT - _LEFT) / len(layers)

    def top(snr: float) -> float:
        return _TOP + min((snr - worst) / _SPAN, 0.995) * (_BOTTOM - _TOP)

    parts = []
    for snr in range(worst, worst + _SPAN + 1, _TICK):
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=top(snr), y2=top(snr), class_="grid"))
        parts.append(tag("text", f"{snr} dB", x=_LEFT - 8, y=top(snr) + 4, class_="end faint"))
    for index, layer in enumerate(layers):
        tip = tag("title", f"{layer.node} ({layer.op}, {layer.weights:,} weights): {layer.snr_db:.1f} dB")
        x, y, look = _LEFT + (index + 0.1) * step, top(layer.snr_db), "hollow" if layer.is_wide else "bar"
        parts.append(tag("rect", tip, x=x, y=y, width=max(0.8 * step, 0.5), height=_BOTTOM - y, class_=look))
    caption = "the layers, in the order in which they run"
    parts.append(tag("text", caption, x=(_LEFT + _RIGHT) // 2, y=_HEIGHT - 14, class_="middle faint"))
    return svg("layers", "The loss of each layer", _WIDTH, _HEIGHT, parts)
