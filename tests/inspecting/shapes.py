"""A small detection dataset of drawn shapes. `python -m tests.inspecting.shapes` makes the README's picture of it."""

import io
import random
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

import tfr_arrow as tfr
from tests.inspecting.browser import chromium, set_size
from tests.support import ROOT, write_records

CORNERS = {"triangle": 3, "square": 4, "hexagon": 6, "circle": 60}
SKIES = {"day": "#bfe0f7", "dusk": "#f6c9a0", "night": "#2b3557"}
WIDTH, HEIGHT = 320, 240


def encoded(picture, file_format="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, file_format, **options)
    return file.getvalue()


def scene(chance):
    """An Example as the Object Detection API has them."""
    time = chance.choices(list(SKIES), [5, 3, 2])[0]
    picture = Image.new("RGB", (2 * WIDTH, 2 * HEIGHT), SKIES[time])
    draw = ImageDraw.Draw(picture)
    draw.rectangle(
        (0, chance.uniform(1.1, 1.6) * HEIGHT, 2 * WIDTH, 2 * HEIGHT), "#33503f" if time == "night" else "#9ccb86"
    )
    names = chance.choices(list(CORNERS), [4, 3, 1, 6], k=chance.choice([1, 2, 2, 2, 3, 3]))
    boxes = []
    for name, middle in zip(names, chance.sample([110, 320, 530], len(names)), strict=True):
        x, y, radius = middle + chance.uniform(-15, 15), chance.triangular(140, 380), chance.uniform(55, 88)
        draw.regular_polygon((x, y, radius), CORNERS[name], fill=f"hsl({chance.randrange(360)}, 70%, 62%)")
        boxes.append(
            [(y - radius) / 2 / HEIGHT, (x - radius) / 2 / WIDTH, (y + radius) / 2 / HEIGHT, (x + radius) / 2 / WIDTH]
        )
    sides = zip(("ymin", "xmin", "ymax", "xmax"), zip(*boxes, strict=True), strict=True)
    return {
        "image/encoded": encoded(picture.reduce(2), quality=90),
        "image/class/text": time,
        "image/brightness": chance.gauss({"day": 0.7, "dusk": 0.55, "night": 0.25}[time], 0.07),
        "image/object/class/text": names,
        **{f"image/object/bbox/{side}": list(values) for side, values in sides},
    }


def write_shapes(folder, shards=4, rows=150):
    chance = random.Random(0)
    for shard in range(shards):
        write_records(folder / f"shapes-{shard:05}-of-{shards:05}", [scene(chance) for _ in range(rows)])
    return folder


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chromium() as driver:
        folder = write_shapes(Path(scratch, "shapes"))
        page = Path(scratch, "report.html")
        page.write_text(tfr.inspect(folder).to_html(), "utf-8")
        set_size(driver, 1240, 1390)
        driver.get(page.as_uri())
        driver.execute_script("document.querySelector('h1').textContent = '/data/shapes'")  # Not the scratch folder.
        driver.save_screenshot(ROOT / "docs" / "report.png")
