//! Serializes loaders, problems, incremental loads and runs to JSON, for both the console and the CLI.

use serde_json::{Value, json};

use super::serialization::format_rfc3339;
use crate::assess::{Assessment, IncrementStatus, LoaderStatus, RunView};
use crate::domain::{Problem, ProblemKind, RowCountKind, RowCounts, RunState, SlaStatus, TableChange, Time, Zone};

pub const LOADER_FIELDS: [&str; 12] = [
    "server",
    "id",
    "name",
    "state",
    "last_load",
    "age_s",
    "deadline",
    "max_interval_s",
    "schedule_updates",
    "loader_id",
    "table",
    "owners",
];
pub const PROBLEM_FIELDS: [&str; 9] =
    ["server", "id", "kind", "subject", "severity", "since", "detail", "muted", "acknowledged"];

pub const STEP_FIELDS: [&str; 16] = [
    "server",
    "process",
    "run_id",
    "run",
    "run_state",
    "name",
    "object",
    "state",
    "started",
    "ended",
    "duration_s",
    "inserted",
    "updated",
    "deleted",
    "rejected",
    "errors",
];

fn build_sla_json(sla_status: &SlaStatus, zone: Zone) -> Value {
    json!({
        "state": sla_status.state.to_string(), "due": format_rfc3339(sla_status.due_at, zone), "projected": format_rfc3339(sla_status.projected_at, zone),
        "latest_start": format_rfc3339(sla_status.latest_start.as_ref().map(|(start_time, _)| *start_time), zone), "critical_path": sla_status.critical_path,
    })
}

pub fn build_loader_json(assessment: &Assessment, loader_status: &LoaderStatus) -> Value {
    let (loader, zone) = (&loader_status.loader, assessment.clock.zone);
    json!({
        "server": assessment.snapshot.server_name, "id": loader.id, "name": loader.name, "state": loader_status.state,
        "last_load": format_rfc3339(loader.last_load_at, zone), "age_s": loader_status.age.map(|age| age.num_seconds()),
        "deadline": format_rfc3339(loader_status.deadline, zone), "max_interval_s": loader_status.max_interval.map(|max_interval| max_interval.num_seconds()),
        "schedule_updates": assessment.get_interval_change_count(loader),
        "loader_id": loader.key.id, "table": loader.target_table, "owners": loader.owners,
        "sla": assessment.sla_statuses.get(&loader.id).map(|sla_status| build_sla_json(sla_status, zone)),
    })
}

pub fn build_problem_json(assessment: &Assessment, problem: &Problem) -> Value {
    json!({
        "server": assessment.snapshot.server_name, "id": problem.id, "kind": problem.kind, "subject": problem.subject,
        "severity": problem.severity, "since": format_rfc3339(problem.started_at, assessment.clock.zone), "detail": problem.format_detail(),
        "muted": problem.is_muted, "acknowledged": problem.is_acknowledged, "maintenance": problem.is_in_maintenance,
        "caused_by": problem.cause_id, "affects": assessment.list_affected_loaders(problem).iter().map(|status| &status.loader.name).collect::<Vec<_>>(),
    })
}

pub fn build_increment_json(assessment: &Assessment, increment_status: &IncrementStatus) -> Value {
    let increment = &increment_status.increment;
    let to_time_json = |time: Option<Time>| format_rfc3339(time, assessment.clock.zone);
    let to_range_json = |[start_time, end_time]: [Time; 2]| json!({ "from": to_time_json(Some(start_time)), "until": to_time_json(Some(end_time)) });
    let build_anomalies_json = |kind| {
        let anomalies = increment_status.anomalies.iter().filter(|anomaly| anomaly.kind == kind);
        anomalies.map(|anomaly| to_range_json(anomaly.time_range)).collect::<Value>()
    };
    let build_table_json = |table_change: &TableChange| {
        json!({
            "name": table_change.name, "changed": to_time_json(table_change.changed_at), "rows": table_change.row_count,
            "pending": increment_status.is_table_pending(table_change),
        })
    };
    json!({
        "server": assessment.snapshot.server_name, "id": increment.id, "name": increment.name, "method": increment.method, "state": increment_status.state,
        "mark": to_time_json(increment_status.watermark), "lag_s": increment_status.get_lag().map(|lag| lag.num_seconds()), "last_success": to_time_json(increment.get_last_success_time()),
        "window_s": increment_status.window_duration.map(|window_duration| window_duration.num_seconds()), "windows_due": increment_status.due_window_count, "next_window": increment_status.get_window(0).map(to_range_json),
        "gaps": build_anomalies_json(ProblemKind::WatermarkGap), "overlaps": build_anomalies_json(ProblemKind::WatermarkOverlap),
        "known_since": to_time_json(increment.tracked_since), "tables": increment.table_changes.iter().map(build_table_json).collect::<Value>(),
    })
}

/// Adds the fields that runs and steps share.
fn add_progress_fields(
    mut json_object: Value,
    state: RunState,
    time_range: (Time, Option<Time>),
    duration: Option<chrono::TimeDelta>,
    row_counts: RowCounts,
    zone: Zone,
) -> Value {
    json_object["state"] = json!(state);
    json_object["started"] = format_rfc3339(time_range.0, zone).into();
    json_object["ended"] = format_rfc3339(time_range.1, zone).into();
    json_object["duration_s"] = duration.map(|duration| duration.num_seconds()).into();
    for count_kind in RowCountKind::ALL {
        json_object[count_kind.to_string()] = row_counts.get_count(count_kind).into();
    }
    json_object
}

fn build_step_objects(run_view: &RunView, zone: Zone) -> impl Iterator<Item = Value> {
    run_view.get_run().steps.iter().map(move |step| {
        let json_object = json!({ "name": step.name, "object": step.object, "retried": step.is_retried });
        let (state, time_range) = (run_view.get_step_state(step), (step.started_at, step.get_end_time()));
        add_progress_fields(
            json_object,
            state,
            time_range,
            run_view.get_step_duration(step),
            step.get_row_counts(),
            zone,
        )
    })
}

pub fn build_run_json(assessment: &Assessment, run_view: &RunView) -> Value {
    let (run, zone) = (run_view.get_run(), assessment.clock.zone);
    let json_object = json!({
        "server": assessment.snapshot.server_name,
        "id": run.id,
        "process": run_view.process_view.process.name,
        "run": run.key,
        "inferred": run.is_inferred,
    });
    let (time_range, row_counts) = ((run.started_at, run_view.get_end_time()), run.get_row_counts());
    let mut json_object =
        add_progress_fields(json_object, run_view.state, time_range, run_view.get_duration(), row_counts, zone);
    json_object["usual_s"] =
        run_view.get_typical_duration().map(|typical_duration| typical_duration.num_seconds()).into();
    json_object["eta"] = format_rfc3339(run_view.compute_forecast().map(|forecast| forecast.end_time), zone).into();
    json_object["steps"] = build_step_objects(run_view, zone).collect();
    let errors = run.errors.iter().map(|(step_index, error)| { json!({
            "message": error.message, "logged": format_rfc3339(error.logged_at, zone), "step": step_index.map(|step_index| &run.steps[step_index].name),
            "file": error.file, "source": error.source, "code": error.code, "type": error.kind, "signature": error.get_signature(),
        })
    });
    json_object["errors"] = errors.collect();
    json_object
}

/// Returns a row for each step, plus one row for the errors that belong to no step.
pub fn build_step_rows(assessment: &Assessment, run_view: &RunView) -> Vec<Value> {
    let (run, zone) = (run_view.get_run(), assessment.clock.zone);
    let mut rows: Vec<_> = build_step_objects(run_view, zone).collect();
    if run.list_step_errors(None).next().is_some() {
        rows.push(json!({ "state": RunState::Failed, "started": format_rfc3339(run.started_at, zone) }));
    }
    for (row_index, row) in rows.iter_mut().enumerate() {
        let errors = run.list_step_errors((row_index < run.steps.len()).then_some(row_index));
        row["server"] = json!(assessment.snapshot.server_name);
        row["process"] = json!(run_view.process_view.process.name);
        row["run_id"] = json!(run.id);
        row["run"] = json!(run.key);
        row["run_state"] = json!(run_view.state);
        row["errors"] = errors.map(|error| error.format_summary()).collect::<Vec<_>>().join("\n").into();
    }
    rows
}
