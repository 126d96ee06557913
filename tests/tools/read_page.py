"""`read_page.py PAGE READER` uses an HTML report in Chromium, and prints what that reader saw as JSON."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Callable

from selenium.webdriver import ActionChains, Chrome, ChromeOptions
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.remote.webelement import WebElement

Seen = dict[str, object]

# The tests run as root, hence no sandbox. The browser gets no network.
FLAGS: list[str] = [
    "--headless", "--no-sandbox", "--disable-gpu", "--disable-quic", "--disable-dev-shm-usage",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=1280,800", "--user-data-dir=profile",
]
FUNCTION_NAMES: str = "#functions tbody .dot"


def every(selector: str) -> list[WebElement]:
    return browser.find_elements(By.CSS_SELECTOR, selector)


def texts(selector: str) -> list[str]:
    return [element.get_property("textContent") for element in every(selector)]


def shown(selector: str) -> str:
    return every(selector)[0].text


def click(selector: str, text: str) -> None:
    element = every(selector)[next(at for at, own in enumerate(texts(selector)) if text in own)]
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def search(section: str, text: str) -> None:
    every(f"#{section} input")[0].send_keys(Keys.CONTROL, "a", Keys.NULL, text or Keys.DELETE)


def press(*keys: str) -> None:
    ActionChains(browser).send_keys(*keys).perform()


def rows(section: str) -> int:
    return len(every(f"#{section} tbody tr"))


def mouse() -> Seen:
    seen: Seen = {"heaviest": texts(FUNCTION_NAMES)[0], "threads": rows("threads")}
    click("#functions th button", "Function")
    click("#functions tbody tr", "check")
    seen |= {
        "by_name": texts(FUNCTION_NAMES),
        "titles": texts("#latency h2, #slowest h2"),
        "own_slowest": texts("#slowest tbody .dot"),
        "failed": texts("#functions [aria-selected=true] td")[2],
    }
    click("#slowest button", "all functions")
    seen["all_slowest"] = rows("slowest")
    unfolded = rows("tree")
    click("#tree tbody tr", "descend")
    seen["tree_rows"] = [unfolded, rows("tree")]
    click("#flames .frame", "descend")
    zoomed = shown("#flames .zoom")
    click("#flames button", "Reset")
    seen["zoom"] = [zoomed, shown("#flames .zoom")]
    found = []
    for text in ["round_*", "nap ", "none"]:
        search("functions", text)
        found.append(texts(FUNCTION_NAMES) or shown("#functions [role=status]"))
    browser.get("about:blank")
    browser.back()
    box = every("#functions input")[0].get_property("value")
    # The browser either keeps the page as it was, or loads it afresh.
    agrees = (box, rows("functions")) in [("none", 0), ("", 4)]
    return seen | {"filtered": found, "filter_agrees_with_its_box": agrees}


def focus() -> tuple[str, str, bool]:
    """The section and the kind of what has the focus, and whether it can be seen."""
    return browser.execute_script("""
        const element = document.activeElement, box = element.getBoundingClientRect();
        const onTop = document.elementFromPoint(box.left + Math.min(box.width / 2, 40), box.top + box.height / 2);
        return [element.closest("section")?.id ?? "", element.classList.contains("frame") ? "frame" : element.localName,
            element.contains(onTop) && element.matches(":focus-visible")];""")


def tab_to(section: str, kind: str) -> None:
    for _ in range(100):
        press(Keys.TAB)
        if focus()[:2] == [section, kind]:
            return
    sys.exit(f"the Tab key does not reach a {kind} in {section}")


def keyboard() -> Seen:
    stops = []
    while len(stops) < 100 and (not stops or stops[-1][0] != "threads"):
        press(Keys.TAB)
        stops.append(focus())
    # On the way back the page scrolls up, where the sticky bars are.
    back = []
    for _ in stops[1:]:
        ActionChains(browser).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
        back.append(focus())
    seen: Seen = {
        "rows_that_are_stops": Counter(section for section, kind, _ in stops if kind == "tr"),
        "frames_that_are_stops": Counter(section for section, kind, _ in stops if kind == "frame"),
        "hidden_stops": [stop for stop in stops + back if not stop[2]],
    }
    tab_to("functions", "tr")
    press(Keys.HOME, Keys.DOWN, Keys.ENTER)
    seen["chosen"] = shown("#latency h2")
    tab_to("flames", "frame")
    press(Keys.DOWN, Keys.ENTER)
    zoomed = shown("#flames .zoom")
    press(Keys.ESCAPE)
    seen["zoom"] = [zoomed, shown("#flames .zoom")]
    tab_to("tree", "tr")
    folding = []
    for key in [Keys.HOME, Keys.LEFT, Keys.RIGHT]:
        press(key)
        folding.append([browser.switch_to.active_element.get_attribute("aria-expanded"), rows("tree")])
    return seen | {"folding": folding}


def phone() -> Seen:
    screen = {"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    return browser.execute_script("""
        const all = (selector) => [...document.querySelectorAll(selector)];
        for (const scroller of all(".scroller")) scroller.scrollLeft = scroller.scrollWidth;
        const sizePx = (element) => parseFloat(getComputedStyle(element).fontSize) * (element.getScreenCTM?.().a ?? 1);
        const labels = all("svg text, .axis span").map((label) => label.getBoundingClientRect());
        const overlap = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        const isInSight = (name) => {
            const [box, cell] = [name, name.closest("td")].map((element) => element.getBoundingClientRect());
            return box.left >= 0 && box.left + 40 < cell.right;
        };
        return {
            width_px: [innerWidth, document.documentElement.scrollWidth],
            smallest_text_px: Math.round(Math.min(...all("p, td, th, a, span, .frame, svg text").map(sizePx))),
            overlapping_labels: labels.filter((a) => labels.some((b) => overlap(a, b))).length,
            names_out_of_sight: all("td .dot").filter((name) => !isInSight(name)).length,
        };""")


def answer() -> Seen:
    seen: Seen = {"first_section": shown("section"), "steps": " ".join(texts("#slowest .frame"))}
    for key, text in [("found", "keys"), ("not_found", "nothing like it")]:
        search("flames", text)
        seen[key] = shown("#flames [role=status]")
    seen["covered_spikes"] = browser.execute_script("""
        document.querySelector("#latency").scrollIntoView();
        return [...document.querySelectorAll("circle.max")].map((dot) => dot.getBoundingClientRect())
            .filter((box) => !document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2).matches(".max")).length;""")
    return seen


def resize(width_px: int, height_px: int) -> None:
    screen = {"width": width_px, "height": height_px, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)


def outline() -> Seen:
    """The sections, and whether the first one's first paragraph is on the first screen of a laptop and a phone."""
    seen: Seen = {
        "sections": [section.get_attribute("id") for section in every("section")],
        "first_section": shown("section"),
        "text": shown("body"),
    }
    in_sight = []
    for size in [(1366, 657), (390, 660)]:
        resize(*size)
        in_sight.append(browser.execute_script(
            "return document.querySelector('section > :nth-child(2)').getBoundingClientRect().bottom < innerHeight"))
    return seen | {"in_sight": in_sight}


def place_of_flames() -> dict[str, float]:
    return browser.execute_script("""
        const {top, height} = document.querySelector("#flames .stage").getBoundingClientRect();
        return {top, height};""")


def flames() -> Seen:
    """It takes the page of a trace in which two threads wait inside `standard_ExecutorRun`."""
    def has_idle() -> bool:
        return any("[waiting for work]" in text for text in texts("#flames .frame"))

    idle = [has_idle()]
    for _ in range(2):
        click("#flames label", "waits for work")
        idle.append(has_idle())
    search("flames", "pg_sleep")
    found = [shown("#flames .matches")]
    frame = next(frame for frame in every("#flames .frame") if frame.text.startswith("heap_update"))
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", frame)
    before = place_of_flames()
    ActionChains(browser).double_click(frame).perform()
    found.append(shown("#flames .matches"))
    return {
        "idle": idle,
        "found": found,
        "is_zoomed": "heap_update." in texts("#flames .zoom")[0],
        "has_moved": place_of_flames() != before,
    }


def time_axis() -> Seen:
    """The slowest call's axis, and the colours around a box that has the focus, in dark mode."""
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": "dark"}]})
    tab_to("slowest", "frame")
    return {
        "ticks": texts("#slowest .axis span"),
        "has_start": "into the trace" in shown("#slowest"),
        "ring": browser.switch_to.active_element.value_of_css_property("outline-color"),
    }


def scroll_to_end(section: str) -> list[int]:
    """The rows at first, and at the end."""
    counts = [0, rows(section)]
    while counts[-1] > counts[-2]:
        browser.execute_async_script("""
            const [scroller, done] = arguments;
            scroller.scrollTop = scroller.scrollHeight;
            requestAnimationFrame(() => requestAnimationFrame(done));""", every(f"#{section} .scroller")[0])
        counts.append(rows(section))
    return [counts[1], counts[-1]]


def scrolling() -> Seen:
    found = []
    for text in ["f399", ""]:
        search("functions", text)
        found.append(rows("functions"))
    seen: Seen = {"found": found, "functions": scroll_to_end("functions"), "tree": scroll_to_end("tree")}
    click("#tree tbody tr:last-child", "")
    return seen | {"unfolded": rows("tree")}


def names() -> Seen:
    click("#functions th button", "Function")
    click("#functions tbody tr", "script")
    return {"injected": len(every("img, #injected")), "first_name": texts(FUNCTION_NAMES)[0]}


def request() -> Seen:
    """The bars of the slowest request from the top down, and all text, once that request is chosen."""
    click("#slowest tbody tr", "requests on")
    bars = sorted(every("#slowest .frame"), key=lambda bar: bar.rect["y"])
    return {
        "bars": [bar.get_property("textContent") for bar in bars],
        "ticks": len(every("#slowest .axis span")),
        "self_and_off_cpu": texts("#functions tbody tr:first-child td")[5:7],
        "injected": len(every("img, #injected")),
        "text": shown("body"),
    }


READERS: list[Callable[[], Seen]] = [
    mouse, keyboard, phone, answer, outline, flames, time_axis, scrolling, names, request,
]

options = ChromeOptions()
for flag in FLAGS:
    options.add_argument(flag)
with Chrome(service=Service("/usr/bin/chromedriver"), options=options) as browser:
    browser.get(Path(sys.argv[1]).resolve().as_uri())
    result = next(reader for reader in READERS if reader.__name__ == sys.argv[2])()
    errors = [entry["message"] for entry in browser.get_log("browser")]
    if errors:
        sys.exit(f"the page has errors: {errors}")
    print(json.dumps(result))
