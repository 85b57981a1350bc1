"""The report's page, as headless Chromium shows it."""

import base64
import io
import json
import math
import random
import shutil
import struct
import wave
import zlib

import numpy as np
import pyarrow as pa
import pytest

import tfr_arrow as tfr
from benchmarks.workloads import nested, varint
from tests.inspecting.browser import chromium, set_size
from tests.support import CORPUS, example, needs_corpus, write_records

for package in ("jinja2", "pygal", "PIL", "selenium"):
    pytest.importorskip(package, reason="the page needs the report extra, and its tests need Selenium")
if not (shutil.which("chromium") and shutil.which("chromedriver")):
    pytest.skip("the page is tested in Chromium", allow_module_level=True)

from PIL import Image  # noqa: E402

from tests.inspecting.shapes import encoded, write_shapes  # noqa: E402

MARKUP = '"><img src=x onerror=alert(1)><script>alert(2)</script></style>{{ 7*7 }} $x^2$ &amp;'


class Page:
    def __init__(self, driver):
        self.driver = driver

    def each(self, selector, expression="e.textContent.trim().replace(/\\s+/g, ' ')"):
        return self.driver.execute_script(
            f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector
        )

    def cells(self, table):
        return self.each(f"{table} tbody tr", "[...e.cells].map(cell => cell.textContent.trim())")

    def card(self, name, selector, *expression):
        return self.each(f".feature:nth-child({self.each('.feature h4').index(name) + 1}) {selector}", *expression)

    def pictures(self, selector="img"):
        return [Image.open(io.BytesIO(base64.b64decode(src.split(",")[1]))) for src in self.each(selector, "e.src")]


@pytest.fixture(scope="module")
def driver():
    with chromium() as driver:
        yield driver


@pytest.fixture
def show(driver, tmp_path_factory):
    """Open a source's page, and check what must hold for every page."""

    def show(source, **options):
        path = tmp_path_factory.mktemp("page") / "report.html"
        path.write_bytes(tfr.inspect(source, **options).to_html().encode())
        assert path.stat().st_size < 5_000_000
        for log in ("performance", "browser"):
            driver.get_log(log)
        set_size(driver, 1280, 800)
        driver.get(path.as_uri())
        events = [json.loads(entry["message"])["message"] for entry in driver.get_log("performance")]
        asked = {
            event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"
        }
        assert {url for url in asked if not url.startswith("data:")} == {path.as_uri()}
        assert [entry for entry in driver.get_log("browser") if entry["level"] == "SEVERE"] == []
        page = Page(driver)
        assert page.each("script") == []
        assert all(page.each("img", "e.naturalWidth"))
        assert page.each("html", "e.scrollWidth <= e.clientWidth") == [True]
        return page

    return show


def plain_picture(level, size=(16, 16), file_format="PNG"):
    return encoded(Image.new("RGB", size, (level, 0, 0)), file_format)


def write_tfds(folder, rows, features, labels):
    def described(kind, **content):
        return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", "content": content}

    def build(node):
        if isinstance(node, dict):
            return described("FeaturesDict", features={name: build(child) for name, child in node.items()})
        if isinstance(node, list):
            return described("Sequence", feature=build(node[0]))
        return described(node, sampleRate=8000) if node == "Audio" else described(node)

    write_records(folder / "d-train.tfrecord-00000-of-00001", rows)
    info = {"name": "d", "splits": [{"name": "train", "shardLengths": [len(rows)]}]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").write_text(json.dumps(build(features)))
    for name, names in labels.items():
        (folder / f"{name}.labels.txt").write_text("\n".join(names))
    return folder


def write_log(path, values):
    """`values` has a tag, a step and a number for each scalar."""
    events = [nested(3, b"brain.Event:2")]
    for tag, step, number in values:
        value = nested(1, nested(1, tag.encode()), b"\x15" + struct.pack("<f", number))
        events.append(b"\x10" + varint(step) + nested(5, value))
    return write_records(path / "events.out.tfevents.1.host", events)


def test_features_have_presence_and_a_histogram_or_their_commonest_values(tmp_path, show):
    rows = [
        {"n": n, "word": "aab"[n % 3], "ids": [7] * (1 + n % 2)} | ({"some": 1.5} if n % 4 == 0 else {})
        for n in range(120)
    ]
    page = show(write_records(tmp_path / "a", rows))
    assert page.card("n", ".bars i", "e.title") == [f"{low} to {low + 5}: 6" for low in range(0, 120, 6)]
    assert page.card("word", ".ranking div") == ["a66.7%", "b33.3%"]
    assert page.card("ids", ".lengths i", "e.title") == ["1: 60", "2: 60"]
    assert page.card("some", ".presence") == ["25.0% present"]
    assert set(page.each(".feature .badge")) == {"exact"}
    assert all(page.each(".bars i", "e.offsetHeight"))


def test_the_page_says_what_is_sampled(tmp_path, show, tune):
    tune(LARGEST_SAMPLE=300)
    path = write_records(tmp_path / "a", [{"n": n} | ({"rare": n} if n < 50 else {}) for n in range(2000)])
    page = show(path)
    assert page.card("n", ".badge") == [f"sampled: {tfr.inspect(path)['n'].sampled['histogram']}"]
    assert page.card("rare", ".badge") == ["exact"]
    assert "Only the first 10 rows were read" in show(path, n_rows=10).each(".top p")[0]


def test_pictures_come_from_the_whole_source_with_their_own_labels(tmp_path, show, chunk_bytes):
    chunk_bytes(4000)
    for shard in range(4):
        rows = [{"image": plain_picture(n), "label": n} for n in range(60 * shard, 60 * shard + 60)]
        write_records(tmp_path / f"part-{shard}", rows)
    page = show(tmp_path)
    levels = [picture.getpixel((0, 0))[0] for picture in page.pictures()]
    assert page.each(".tile figcaption") == [f"label {level} row {level}" for level in levels]
    assert len(set(levels)) == 24
    assert {level // 60 for level in levels} == {0, 1, 2, 3}


BOX_SIDES = """(([box, picture]) => [
    (box.top - picture.top) / picture.height, (box.left - picture.left) / picture.width,
    (box.bottom - picture.top) / picture.height, (box.right - picture.left) / picture.width,
])([e, e.parentNode.querySelector('img')].map(each => each.getBoundingClientRect()))"""
BOXES = [[0.25, 0.5, 0.75, 1.0], [0.0, 0.125, 0.5, 0.25]]


@pytest.mark.parametrize("convention", ["object detection", "in pixels", "tfds", "tfds read flat"])
def test_boxes_lie_where_the_features_say(tmp_path, show, convention):
    picture, options = plain_picture(9, (200, 400), "JPEG"), {}
    if convention.startswith("tfds"):
        row = {"image": picture, "objects/bbox": [*BOXES[0], *BOXES[1]], "objects/label": [1, 0]}
        features = {"image": "Image", "objects": [{"bbox": "BBoxFeature", "label": "ClassLabel"}]}
        source = write_tfds(tmp_path, [row], features, {"objects-label": ["dog", "cat"]})
        options = {"payload": "example"} if convention.endswith("flat") else {}
    else:
        sides = np.array(BOXES).T * (np.array([[400], [200], [400], [200]]) if convention == "in pixels" else 1)
        row = {
            f"image/object/bbox/{name}": side.tolist()
            for name, side in zip(("ymin", "xmin", "ymax", "xmax"), sides, strict=True)
        }
        row |= {"image/encoded": picture, "image/object/class/text": ["cat", "dog"], "image/object/class/label": [1, 0]}
        source = write_records(tmp_path / "a", [row])
    page = show(source, **options)
    assert page.each(".box") == (["1", "0"] if options else ["cat", "dog"])
    assert np.allclose(page.each(".box", BOX_SIDES), BOXES, atol=0.01)
    assert page.each("img", "e.clientHeight / e.clientWidth") == [pytest.approx(2, abs=0.02)]


def test_class_names_and_sounds_of_tfds(tmp_path, show):
    tone = [round(900 * math.sin(n / 3)) for n in range(4000)]
    rows = [{"image": plain_picture(n), "label": int(n > 0), "audio": tone} for n in range(3)]
    features = {"image": "Image", "label": "ClassLabel", "audio": "Audio"}
    page = show(write_tfds(tmp_path, rows, features, {"label": ["owl", "heron"]}))
    assert page.card("label", ".ranking span") == ["heron (1)", "owl (0)"]
    assert page.each(".tile figcaption span") == page.each(".sound figcaption span") == ["owl", "heron", "heron"]
    assert durations(page) == [0.5] * 3


def durations(page):
    script = """Promise.all([...document.querySelectorAll('audio')].map(e => new Promise(done => {
        e.onloadeddata = () => done(e.duration); e.onerror = () => done(e.error.message); e.preload = 'auto'; e.load();
    }))).then(arguments[0])"""
    return page.driver.execute_async_script(script)


def wav(seconds):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(np.random.default_rng(0).integers(-999, 999, 16_000 * seconds, np.int16).tobytes())
    return file.getvalue()


@pytest.mark.parametrize("file_format", ["WAV", "FLAC", "OGG", "MP3"])
def test_sounds_play_and_long_ones_are_cut(tmp_path, show, tune, file_format):
    soundfile = pytest.importorskip("soundfile")
    tune(LONGEST_SOUND_BYTES=40_000)

    def recoded(seconds):
        file = io.BytesIO()
        soundfile.write(file, *soundfile.read(io.BytesIO(wav(seconds))), format=file_format)
        return b"ID3\3\0\0\0\0\0\0" * (file_format == "MP3") + file.getvalue()

    page = show(write_records(tmp_path / "a", [{"clip": clip} for clip in (recoded(1), recoded(30), b"\0no sound")]))
    short, long = durations(page)
    assert short == pytest.approx(1, abs=0.2) and long > 1
    assert ["only its start" in text for text in page.each(".sound")] == [False, True, False]
    assert len(page.each(".sound .placeholder")) == 1


def test_samples_play_at_the_rate_that_another_feature_gives(tmp_path, show):
    page = show(write_records(tmp_path / "a", [{"audio": [0.5, -0.5] * 2000, "sample_rate": 16_000}]))
    assert durations(page) == [0.25]


@pytest.mark.parametrize("form", ["list", "feature list", "tensor"])
def test_frames_span_an_episode(tmp_path, show, form):
    frames, options = [plain_picture(n) for n in range(50)], {}
    if form == "tensor":
        frames = np.repeat(np.arange(50, dtype=np.uint8), 16 * 16 * 3).tobytes()
        options = {"tensors": {"steps/image": "uint8[50,16,16,3]"}}
    row = {"steps/language_instruction": ["pick it up"] * 50}
    record = example(row, {"steps/image": frames}) if form == "feature list" else row | {"steps/image": frames}
    page = show(write_records(tmp_path / "a", [record]), **options)
    assert [picture.getpixel((0, 0))[0] for picture in page.pictures()] == list(range(0, 50, 7))
    assert page.each(".frame > small") == list(map(str, range(0, 50, 7)))
    assert page.each(".episode figcaption span") == ["pick it up"]


def png_claiming(width, height):
    def part(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = part(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + part(b"IDAT", zlib.compress(bytes(1 << 20))) + part(b"IEND", b"")


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
def test_corrupt_and_huge_pictures_get_a_placeholder(tmp_path, show, tune):
    tune(LARGEST_PICTURE_BYTES=50_000)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8))
    progressive = encoded(noise, progressive=True)
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2][:40]
    good = [plain_picture(200, (90, 60), name) for name in ("JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP")]
    good += [encoded(Image.new(mode, (9, 9)), "TIFF") for mode in ("1", "L", "LA", "P", "RGBA", "CMYK", "I;16", "F")]
    corrupt = [encoded(noise)[:3000], good[1][:30], b"\0 no picture", png_claiming(0, 0)]
    huge = [*(png_claiming(side, side) for side in (6000, 10_000, 100_000)), encoded(noise, "PNG")]
    huge.append(progressive[:-2] + last_scan * 100 + progressive[-2:])
    page = show(write_records(tmp_path / "a", [{"image": picture} for picture in good + corrupt + huge]))
    assert len(page.pictures()) == len(good)
    assert [text.split()[0] for text in page.each(".placeholder")] == ["Corrupt,"] * len(corrupt) + ["Too"] * len(huge)


def test_depth_maps_and_masks_are_stretched(tmp_path, show):
    ramp = np.repeat(np.arange(16)[None], 16, 0)
    pictures = [Image.fromarray(ramp.astype(np.uint8)), Image.fromarray((1000 + ramp).astype(np.uint16))]
    page = show(write_records(tmp_path / "a", [{"image": encoded(picture, "PNG")} for picture in pictures]))
    assert [picture.convert("L").getextrema() for picture in page.pictures()] == [(0, 255)] * 2
    assert "values 1000 to 1015" in page.each(".tile")[1]


def test_curves_by_tag_and_run(tmp_path, show, chunk_bytes):
    chunk_bytes(20_000)
    write_log(tmp_path / "a", [("loss", n, 100 if n == 3333 else 0) for n in range(10_001)] + [("lr", 5, 0.5)])
    write_log(tmp_path / "b", [("loss", 0, 50), ("loss", 10, math.nan), ("loss", 10_000, 25)])
    page = show(tmp_path)
    assert page.each(".chart h4") == ["loss", "lr"]
    assert page.each(".chart .badge") == ["thinned", "exact"]
    assert page.each(".legend span") == ["a 0", "b 25", "a 0.5"]
    lines = ".chart:first-child .series path"
    assert page.each(lines, "getComputedStyle(e).stroke") == page.each(
        ".chart:first-child .legend span", "getComputedStyle(e, ':before').backgroundColor"
    )
    spike, slope = page.each(lines, "e.getBBox().height")
    assert spike == pytest.approx(4 * slope, rel=0.02)
    assert "1 value that no axis can hold" in page.each(".chart")[0]
    assert page.each(".chart:last-child circle", "e.getBBox().width") == [6]


def test_curves_of_odd_values(tmp_path, show):
    ends = [(0, 0), (3e38, -3e38), (1e-44, 2e-44), (1, 1 + 2e-7), (math.nan, math.inf), (-5, -5), (1e-29, 3e-29)]
    values = [(f"t{tag}", step * 2**62, pair[step]) for tag, pair in enumerate(ends) for step in (0, 1)]
    page = show(write_log(tmp_path, values))
    assert len(page.each(".chart")) == len(ends)
    assert all(0 < width < 360 for width in page.each(".series path", "e.getBBox().width"))


def test_rows_and_drift_by_file(tmp_path, show):
    write_records(tmp_path / "a", [{"same": 1, "price": 1, "user": 7, "old": 1}] * 3)
    write_records(tmp_path / "b", [{"same": 1, "price": 1.5, "user": "u", "new": 1}, {"same": 1, "price": 2}])
    write_records(tmp_path / "c", [{"same": 1, "price": 1, "user": 7, "old": 1}] * 5)
    write_records(tmp_path / "d", [])
    page = show([tmp_path / name for name in "abcd"])
    listing = [(name, rows, group) for name, rows, _, group in page.cells(".listing")]
    assert listing == [("a", "3", "A"), ("b", "2", "B"), ("c", "5", "A"), ("d", "0", "")]
    assert page.card("user", "p") == ["No one type holds its values: see Files."]
    assert page.cells(".drift") == [
        ["price", "int64 100%", "float and int64 100%"],
        ["user", "int64 100%", "bytes 50.0%"],
        ["new", "absent", "50.0%"],
        ["old", "100%", "absent"],
    ]


@pytest.mark.parametrize("late", [{"new": 1}, {"n": 2}, {"none": 3}], ids=["feature", "kind", "value"])
def test_drift_that_the_first_records_do_not_show(tmp_path, show, tune, chunk_bytes, late):
    tune(FIRST_GUESS_BYTES=2000)
    chunk_bytes(1000)
    write_records(tmp_path / "a", [{"n": 1.5, "none": None}] * 300)
    write_records(tmp_path / "b", [{"n": 1.5} | late] * 300)
    [(name, before, after)] = show(tmp_path).cells(".drift")
    assert name in late
    assert (before, after) == (("float 100%", "int64 100%") if name == "n" else ("absent", "100%"))


def test_names_and_values_stay_text(tmp_path, show):
    folder = tmp_path / MARKUP.replace("/", "")
    box = {f"object/bbox/{side}": 0.5 for side in ("ymin", "xmin", "ymax", "xmax")}
    row = {
        MARKUP: MARKUP,
        "\x1b[2J\u202e\0": "\x1b\n",
        "label": "<b>",
        "object/label": "<i>",
        f"{MARKUP}image": plain_picture(1),
    }
    write_records(folder / "<u>a", [row | box | {"<s>": 1}])
    write_records(folder / "<u>b", [row | {"<s>": "x"}])
    page = show(folder, payload="example")
    assert page.each("b:not(.ranking b), i:not(.bars i), u, s, img[onerror]") == []
    assert {MARKUP, r"\x1b[2J\u202e\x00"} <= set(page.each(".feature h4"))
    assert (page.each(".box"), page.each(".tile figcaption span")) == (["<i>"], ["<b>", "<b>"])
    assert [row[0] for row in page.cells(".listing")] == ["<u>a", "<u>b"]
    exec(page.each("pre", "e.textContent")[0], pasted := {})
    assert pasted["table"][MARKUP].to_pylist() == [MARKUP] * 2
    write_log(tmp_path / "logs" / "<b>$", [(MARKUP, 1, 1), (MARKUP, 2, 2)])
    page = show(tmp_path / "logs")
    assert (page.each(".chart h4"), page.each(".legend span")) == ([MARKUP], ["<b>$ 2"])


def test_thousands_of_features_and_files_are_all_listed(tmp_path, show):
    for number in range(1500):
        write_records(tmp_path / f"part-{number}", [{f"f{2 * number}": 1, f"f{2 * number + 1}": "a"}])
    page = show(tmp_path)
    assert len(page.each(".feature")) + len(page.cells(".features")) == 3000
    assert len(page.cells(".listing")) == 1500
    assert "all files that fit no other" in page.each(".files")[0]


def test_a_page_with_too_much_of_everything_is_under_five_megabytes(tmp_path, tune):
    chance = random.Random(0)
    noise = encoded(Image.frombytes("RGB", (280, 280), chance.randbytes(3 * 280 * 280)), quality=95)
    media = {f"image{n}": noise for n in range(8)} | {f"sound{n}": wav(20) for n in range(2)} | {"label": '"' * 300}
    write_records(tmp_path / "media", [media] * 8)
    wide = "\U000e0001" * 60 + '"' * 60
    for number in range(500):
        row = {f"{wide}{4 * number + n}": wide[-190:] for n in range(4)}
        write_records(tmp_path / ("\U000e0001" * 60 + str(number)) / ("\U000e0001" * 60), [row])
    assert 4_000_000 < len(tfr.inspect(tmp_path).to_html().encode()) < 5_000_000


def test_every_type_and_nothing_at_all(tmp_path, show):
    from tests.inspecting.test_inspect import TENSORS

    table = pa.table(
        {
            "time": pa.array([1, 2**40], pa.timestamp("ms", "UTC")),
            "decimal": pa.array([1, 2]).cast(pa.int8()).cast(pa.decimal128(9, 2)),
            "nan": [math.nan, math.inf],
            "empty": pa.array([[], []], pa.list_(pa.int8())),
            "tensor": TENSORS,
            "map": pa.array([[("a", plain_picture(1))], None], pa.map_(pa.string(), pa.large_binary())),
            "category": pa.array([plain_picture(2), None]).dictionary_encode(),
            "struct": [{"view": b"\xff", "label": True}, None],
            "null": pa.nulls(2),
        }
    )
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    page = show(tmp_path / "a.arrow")
    assert (len(page.each(".feature")), len(page.pictures()), page.each(".names code")) == (10, 2, ["null"])
    assert show(io.BytesIO()).each(".feature") == []


def test_a_narrow_screen_and_a_notebook(tmp_path, show, driver):
    page = show(write_shapes(tmp_path / "shapes", 2, 20))
    set_size(driver, 400, 800)
    assert page.each("html", "e.scrollWidth <= e.clientWidth") == [True]
    # A notebook puts the markup into a page of its own, whose other parts must keep their looks.
    (tmp_path / "notebook.html").write_text("<h1>Notebook</h1><div id=cell></div>")
    driver.get((tmp_path / "notebook.html").as_uri())
    before = page.each("body > h1", "e.offsetHeight")
    driver.execute_script("cell.innerHTML = arguments[0]", tfr.inspect(tmp_path / "shapes")._repr_html_())
    assert page.each("body > h1", "e.offsetHeight") == before
    assert page.each(".sheet", "getComputedStyle(e).display") == ["grid"]


@needs_corpus
def test_other_programs_files(show):
    assert len(show(CORPUS / "octo" / "bridge_dataset").each(".episode")) == 12
    assert len(show(CORPUS / "tfx" / "cifar10_test.tfrecord").pictures()) == 24
    assert "G/loss" in show(CORPUS / "wandb").each(".chart h4")


def test_curves_are_the_same_however_long_their_rows_wait(tmp_path, tune, chunk_bytes):
    chunk_bytes(20_000)
    chance = random.Random(0)
    for run in "ab":
        write_log(tmp_path / run, [(tag, step, chance.random()) for step in range(3000) for tag in ("loss", "lr")])
    report = tfr.inspect(tmp_path)
    tune(MOST_BYTES_WAITING=30_000)
    assert tfr.inspect(tmp_path).to_html() == report.to_html() == report.to_html()
    assert report.to_html().count(">thinned<") == 2
