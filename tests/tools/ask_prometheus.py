"""`ask_prometheus.py URL DEPLOY` has a Prometheus scrape a watcher, and prints what it knows as JSON."""

import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

Series = tuple[dict[str, str], float]

deploy = Path(sys.argv[2])
with socket.socket() as free:
    free.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{free.getsockname()[1]}"


def query(expression: str) -> list[Series]:
    with urlopen(f"http://{address}/api/v1/query?{urlencode({'query': expression})}") as response:
        return [(series["metric"], float(series["value"][1])) for series in json.load(response)["data"]["result"]]


def has_scraped_thrice() -> bool:
    try:
        return bool(query("count_over_time(datool_target_up[1m]) > 2"))
    except URLError:
        return False


def is_empty(expression: str) -> bool:
    variables = {"$__rate_interval": "1m", "$server": ".*", "$target": ".*", "$function": ".*", "$instance": ".*"}
    for name, value in variables.items():
        expression = expression.replace(name, value)
    # No stall need have come between two scrapes.
    return not query(expression.removesuffix(" > 0"))


Path("prometheus.yml").write_text(json.dumps({
    "global": {"scrape_interval": "200ms"},
    "rule_files": [str(deploy / "alerts.yml")],
    "scrape_configs": [{"job_name": "datool", "static_configs": [{"targets": [urlsplit(sys.argv[1]).netloc]}]}],
}))
flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address={address}", "--log.level=error"]
with subprocess.Popen(["prometheus", *flags]) as server:
    try:
        while not has_scraped_thrice() and server.poll() is None:
            time.sleep(0.1)
        dashboard = (deploy / "dashboard.json").read_text()
        manual = re.findall(r"^\w+\b.*\(datool_.*", (deploy / "../docs/fleet.md").read_text(), re.MULTILINE)
        used = set(re.findall(r"datool_\w+", dashboard + (deploy / "alerts.yml").read_text()))
        print(json.dumps({
            "calls": query("datool_call_duration_seconds_count")[0][1],
            "p99_s": query("histogram_quantile(0.99, datool_call_duration_seconds_bucket)")[0][1],
            "bounds_s": sorted(float(labels["le"]) for labels, _ in query("datool_call_duration_seconds_bucket"))[:-1],
            "empty_panels": [
                panel["title"] for panel in json.loads(dashboard)["panels"]
                if any(is_empty(target["expr"]) for target in panel["targets"])
            ],
            "answered_queries": sum(not is_empty(expression) for expression in manual),
            "unknown_metrics": [name for name in sorted(used) if not query(name)],
        }))
    finally:
        server.terminate()
