"""`add_up_tables.py duckdb|spark REPORT...` prints totals over `tables/*/`, beside those of the JSON reports.

With DuckDB it also runs the manual's queries, each of which must find something.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any, Callable

Row = list[Any]
Query = Callable[[str], list[Row]]

TABLES: list[str] = ["calls", "incomplete_calls", "waits", "samples", "threads", "arguments"]


def duckdb_query() -> Query:
    import duckdb

    def query(sql: str) -> list[Row]:
        return [list(row) for row in duckdb.sql(sql).fetchall()]

    for table in TABLES:
        duckdb.sql(f"create view {table} as from 'tables/*/{table}.parquet'")
    manual = (Path(__file__).parent / "../../docs/fleet.md").read_text()
    statements = [sql for block in re.findall(r"```sql\n(.*?)```", manual, re.S) for sql in block.split(";\n") if sql.strip()]
    empty = [sql for sql in statements if query(f"select count(*) from ({sql})") == [[0]]]
    if empty or not statements:
        sys.exit(f"these queries find nothing: {empty}")
    return query


def spark_query() -> Query:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1").getOrCreate()
    for table in TABLES:
        spark.read.parquet(f"tables/*/{table}.parquet").createTempView(table)
        spark.table(table).collect()
    return lambda sql: [list(row) for row in spark.sql(sql).collect()]


def nodes(tree: list[dict[str, Any]], parent: str = "") -> list[tuple[str, dict[str, Any]]]:
    return [pair for node in tree for pair in [(parent, node), *nodes(node["children"], node["name"])]]


query = {"duckdb": duckdb_query, "spark": spark_query}[sys.argv[1]]()
reports = {report["origin"]["host"]: report for report in (json.loads(Path(path).read_text()) for path in sys.argv[2:])}
functions = [(host, function) for host, report in reports.items() for function in report["functions"]]
threads = [(host, thread) for host, report in reports.items() for thread in report["threads"]]
all_nodes = [pair for _, thread in threads for pair in nodes(thread["tree"])]
totals: dict[str, list[Row]] = {
    "select host, function, count(*), min(duration_ns), max(duration_ns) from calls group by 1, 2":
        [[host, it["name"], it["calls"], it["latency_ns"]["min"], it["latency_ns"]["max"]] for host, it in functions if it["calls"]],
    "select function, sum(duration_ns), sum(self_ns), sum(off_cpu_ns) from calls where function in ('round_trip', 'serve') group by 1":
        [[it["name"], it["total_ns"], it["self_ns"], it["off_cpu_ns"]] for _, it in functions if it["name"] in ("round_trip", "serve")],
    "select host, function, count(*) from incomplete_calls group by 1, 2":
        [[host, it["name"], it["incomplete"]] for host, it in functions if it["incomplete"]],
    "select count(*) from calls a join calls b on a.host = b.host and a.parent_id = b.call_id where b.function = 'descend'":
        [[sum(node["calls"] for parent, node in all_nodes if parent == "descend")]],
    "select host, tid, comm, on_cpu_ns, switches from threads":
        [[host, it["tid"], it["comm"], it["sched"]["on_cpu_ns"], it["sched"]["switches"]] for host, it in threads],
    "select host, tid, sum(duration_ns) from waits where state != 'unknown' group by 1, 2":
        [[host, it["tid"], it["sched"]["off_cpu_ns"]] for host, it in threads if it["sched"]["off_cpu_ns"]],
    "select count(*), sum(duration_ns) from waits where stack is not null":
        [[sum(wait[key] for report in reports.values() for wait in report["waits"]) for key in ("count", "total_ns")]],
    "select host, count(*) from samples group by 1":
        [[host, sum(report["samples"].values())] for host, report in reports.items() if report["samples"]],
    "select function, count(*) from arguments group by 1":
        [[it["name"], it["calls"]] for _, it in functions if it["name"] in ("descend", "serve")],
}
print(json.dumps({sql: {"tables": sorted(query(sql)), "json": sorted(rows)} for sql, rows in totals.items()}))
