"""Rebuilds a run's tables and report from its finished units."""

from defectfarm.experiments.execution import Assignment
from defectfarm.reports.page import Report


def write_report(work: Assignment, name: str = "report.html") -> Report:
    run, record, dataset = work.run, work.run.record(), work.dataset
    report = work.job.summarise(run, dataset)
    units = run.finished_units()
    facts = {
        "Run": run.id,
        "Started": f"{record.created:%Y-%m-%d %H:%M} UTC",
        "Data set": f"{dataset.title}, version {record.dataset_version}",
        "Seeds": f"{work.job.seeds}, from {work.job.seed}",
        "Units of work": f"{len(units)}, {sum(unit.seconds for unit in units):,.0f} s in all",
        "Code": ", ".join(f"{name} {version}" for name, version in record.code.items()),
    }
    job = (run.folder / "job.yaml").read_bytes().decode()
    html = report.html(facts, job, dataset.record.synthetic)
    (run.folder / name).write_bytes(html.encode())
    return report
