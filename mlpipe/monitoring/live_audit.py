"""Measure what each version really answered, from the outputs of scheduled scoring, as the labels arrive."""

from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import TYPE_CHECKING

from mlpipe.contract.columns import Column, Reading
from mlpipe.data.project import Project
from mlpipe.data.snapshot import SnapshotFile, arrivals_of, in_order_of_arrival, label_files
from mlpipe.errors import InputError
from mlpipe.io.files import list_files
from mlpipe.io.storage import Storage, digest
from mlpipe.monitoring.history import Check, last_checks, rewrite_check
from mlpipe.monitoring.news import Alarms, Tell, only_measured, tell_alarms, tell_measured
from mlpipe.progress import say, warn
from mlpipe.tracking.state import read_state

if TYPE_CHECKING:  # A tick that finds nothing new imports none of these.
    from mlpipe.data.late_labels import LateLabels
    from mlpipe.model.model import Model
    from mlpipe.monitoring.watch import Watch


def current_labels(project: Project, sources: list[SnapshotFile]) -> tuple["LateLabels", list[str]]:
    """With a sentence for each label file that cannot be used."""
    from mlpipe.data.late_labels import merge_labels, read_label_file

    sources = in_order_of_arrival(sources, arrivals_of(sources, read_state(project.storage).arrivals))
    files = [read_label_file(project.contract, source.file) for source in sources]
    pairs = zip(sources, files, strict=True)
    rejected = [
        f"The label file {each.file.name} is rejected: {file.rejected}" for each, file in pairs if file.rejected
    ]
    return merge_labels(project.contract, files), rejected


def audit_answers(
    project: Project, outputs: Storage, champion: int, model_of: Callable[[int], "Model"], tell: Tell, quiet: float
) -> int:
    """Returns the number of batches whose measured figures have changed."""
    sources, _, _ = label_files(project, quiet)
    seen = digest(sorted(source.key for source in sources))
    scored = [check for check in last_checks(project) if "output" in check]
    due = [check for check in scored if check.get("labels") != seen]
    if not due or any(source.is_changing for source in sources):
        return 0
    from mlpipe.monitoring.publishing import publish_checks

    labels, rejected = current_labels(project, sources)
    for sentence in rejected:
        warn(sentence)
    changed, failures, watches = [], [], []
    for check in due:
        watch, before = _answers(project, outputs / check["output"], model_of, check, labels), check["findings"]
        check |= {"labels": seen, "findings": watch.measured(check["estimated"]) if watch else before}
        watches += [watch] if watch and watch.observed.tally and check["version"] == champion else []
        if check["findings"] != before:
            changed.append(check)
            found = only_measured(check["findings"]["alarms"])
            failures += found if check["version"] == champion else []
            tell_alarms(tell, check, [] if only_measured(before["alarms"]) else found)
    if any(check["version"] == champion for check in changed):
        # A straggling label for an old batch must not clear the failure on a newer one.
        labelled = [check for check in scored if check["version"] == champion and check["findings"]["labelled"]]
        failures = failures or only_measured(labelled[-1]["findings"]["alarms"] if labelled else [])
        tell_measured(project, tell, champion, failures or _pooled_failures(project, watches))
    for check in due:  # Last, so that a run that is killed tells its news again.
        rewrite_check(project, check)
    if changed:
        say(f"Measured the answers for {len(changed):,} earlier file{'s' * (len(changed) != 1)} against their labels")
        publish_checks(project, changed)
    return len(changed)


def _answers(
    project: Project, output: Storage, model_of: Callable[[int], "Model"], check: Check, labels: "LateLabels"
) -> "Watch | None":
    """None if the output, or the version that wrote it, is gone."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    from mlpipe.io.arrays import as_floats
    from mlpipe.io.cast import conform
    from mlpipe.io.read import read_file
    from mlpipe.io.stray_rows import REASONS
    from mlpipe.monitoring.labelled import MEASURABLE, outcomes_of
    from mlpipe.monitoring.watch import Watch
    from mlpipe.tasks.metrics import Outcome

    contract = project.contract
    target = contract.all_columns[str(contract.target)]
    columns = [str(contract.id), str(contract.target), *contract.sources(contract.group_columns)]
    try:
        watch = Watch(contract, model_of(check["version"]), labels)
        if watch.kind not in MEASURABLE:
            return watch
        names = ["probability"] if watch.kind == "binary" else [f"probability_{each}" for each in watch.rule.outputs]
        written = {"prediction": target} | {name: Column(type="number") for name in names if watch.needs_chances}
        for table in read_file(list_files(output.url)[0], Reading(), [*written, "problems", *columns]):
            raw = table.filter(~np.asarray(pc.is_in(table["problems"], pa.array(REASONS))))
            answers, *chances = conform(raw, written, Reading()).table.columns
            scores = np.column_stack(list(map(as_floats, chances))) if chances else None
            watch.add_outcomes(raw, contract.reading, Outcome(outcomes_of(watch.rule, target, answers), scores))
    except InputError as error:
        warn(f"The answers for {check['source']} cannot be measured: {error}")
        return None
    return watch


def _pooled_failures(project: Project, watches: list["Watch"]) -> Alarms:
    """Batches that are too small to show a failure alone may show it together. Each further look is stricter."""
    from mlpipe.monitoring.alarms import ALPHA
    from mlpipe.monitoring.findings import measured_alarms
    from mlpipe.monitoring.labelled import added

    with suppress(InputError):  # Together they have too many groups to audit. Each was still audited alone.
        if len(watches) > 1 and (tally := reduce(added, (watch.observed.tally for watch in watches))):
            alpha = ALPHA / len(watches)
            return measured_alarms(watches[0].reference, watches[0].rule, project.contract.fairness, tally, alpha)
    return []
