//! Generates the steps, times and row counts of one simulated run.

use chrono::TimeDelta;
use fastrand::Rng;

use super::demo_job::{DemoJob, DemoScenario, JobKind};
use crate::domain::Time;

/// Steps that run for each entity: step name, object schema, duration weight, and ratio of rows changed.
const ENTITY_STEPS: [(&str, &str, f64, f64); 5] = [
    ("Extract {}", "stg", 2.0, 1.0),
    ("Detect {} changes", "stg", 1.5, 0.04),
    ("Look up {} keys", "stg", 5.0, 0.0),
    ("Load {} store", "ods", 3.5, 0.04),
    ("Load {} dimension", "dim", 6.0, 0.03),
];
const FINAL_STEPS: [(&str, &str, f64, f64); 5] = [
    ("Load snapshot facts", "fact.Snapshot", 22.0, 3.0),
    ("Update statistics", "fact.Snapshot", 4.0, 0.0),
    ("Build cube", "cube", 18.0, 0.0),
    ("Check totals", "cube", 0.0, 0.0),
    ("Publish cube", "cube", 3.0, 0.0),
];

const CONVERSION_ERRORS: [(&str, &str); 3] = [
    (
        "0xC02020A1",
        "Data conversion failed for column \"ClosePrice\" (row 18,204): the text \"n/a\" is not a number.\r\nThe vendor's file has a new header line.",
    ),
    ("0xC0209029", "The source \"Read prices\" stopped, because its column \"ClosePrice\" is set to fail on an error."),
    (
        "0xC0047038",
        "The data flow ended early, because a component reported an error. Earlier messages give the cause.",
    ),
];
const LOGIN_ERROR: (&str, &str) = ("0xC0202009", "Login failed for user 'svc_etl'. Its password has expired.");
const VALIDATION_ERROR: (&str, &str) =
    ("0xC020200E", "Validation failed: cannot open the folder \\\\feeds01\\wrenfield\\in (access is denied).");

#[derive(Clone)]
pub struct SimulatedStep {
    /// `None` for an error that occurs before any audit row is written.
    pub name: Option<String>,
    pub object: String,
    pub start_time: Time,
    /// `None` for a hung step.
    pub end_time: Option<Time>,
    /// Inserted, updated, deleted and rejected row counts.
    pub row_counts: [i64; 4],
    pub errors: &'static [(&'static str, &'static str)],
}

pub struct RunPlan {
    pub execution_id: String,
    pub steps: Vec<SimulatedStep>,
    /// False if the run stops before its last step, and therefore does not update LastLoad.
    pub is_complete: bool,
}

/// Returns each step's name, object, baseline seconds and baseline row count. They depend only on `job`.
fn build_step_templates(job: &DemoJob) -> Vec<(String, String, f64, f64)> {
    let mut rng = Rng::with_seed(job.id as u64 * 31);
    let mut sample_scale = || 0.5 + rng.f64();
    match job.kind {
        JobKind::Files(file_count) => {
            let file_stem = job.name.to_lowercase().replace(' ', "_");
            let build_template = |file_number| {
                let file_name =
                    if file_count == 1 { format!("{file_stem}.csv") } else { format!("{file_stem}_{file_number}.csv") };
                (file_name, "Load file".into(), 75.0 * sample_scale(), 24_000.0 * sample_scale().powi(4))
            };
            (1..=file_count).map(build_template).collect()
        }
        JobKind::Steps(entities, baseline_seconds) => {
            let mut templates = Vec::new();
            for (step_name, schema, weight, row_ratio) in ENTITY_STEPS {
                for entity in entities {
                    let object = format!("{schema}.{}", entity.replace(' ', "_"));
                    let duration_seconds = baseline_seconds * weight * sample_scale();
                    let row_count = 30_000.0 * row_ratio * sample_scale();
                    templates.push((step_name.replace("{}", entity), object, duration_seconds, row_count));
                }
            }
            templates.extend(FINAL_STEPS.map(|(step_name, object, weight, row_ratio)| {
                (
                    step_name.into(),
                    object.into(),
                    baseline_seconds * weight * 0.2 * entities.len() as f64,
                    30_000.0 * row_ratio,
                )
            }));
            templates
        }
    }
}

pub fn build_run_plan(job: &DemoJob, run_number: i32, mut start_time: Time, scenario: DemoScenario) -> RunPlan {
    let mut rng = Rng::with_seed((job.id as u64) << 32 | u64::from(run_number as u32));
    let execution_id = uuid::Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid().to_string();
    let templates = build_step_templates(job);
    let middle_step_index = templates.len() / 2;
    let mut steps = Vec::new();
    for (step_index, (name, object, baseline_seconds, row_count)) in templates.into_iter().enumerate() {
        if scenario == DemoScenario::Incomplete && step_index == middle_step_index {
            break;
        }
        let mut add_jitter = |baseline: f64| (baseline * (0.85 + 0.3 * rng.f64())) as i64;
        let baseline_seconds = if scenario == DemoScenario::SlowStep && name == "Look up invoice keys" {
            1_100.0
        } else {
            baseline_seconds
        };
        let end_time = start_time + TimeDelta::milliseconds(add_jitter(baseline_seconds * 1e3));
        let has_updates = name.contains("store") || name.contains("dimension");
        let row_counts = if has_updates {
            [add_jitter(row_count * 0.2), add_jitter(row_count), add_jitter(row_count * 0.01), 0]
        } else {
            [add_jitter(row_count), 0, 0, 0]
        };
        let step =
            SimulatedStep { name: Some(name), object, start_time, end_time: Some(end_time), row_counts, errors: &[] };
        start_time = end_time + TimeDelta::milliseconds(add_jitter(700.0));
        let step = match scenario {
            DemoScenario::ValidationFailure => {
                SimulatedStep { name: None, object: job.name.clone(), errors: &[VALIDATION_ERROR], ..step }
            }
            DemoScenario::LoginFailure => SimulatedStep { row_counts: [0; 4], errors: &[LOGIN_ERROR], ..step },
            DemoScenario::HungStep if step_index == middle_step_index => SimulatedStep { end_time: None, ..step },
            DemoScenario::Failure if step_index == middle_step_index => {
                SimulatedStep { row_counts: [0; 4], errors: &CONVERSION_ERRORS, ..step }
            }
            DemoScenario::RejectedRows if step_index == middle_step_index => {
                SimulatedStep { row_counts: [row_counts[0], 0, 0, row_counts[0] / 38], ..step }
            }
            DemoScenario::EmptyStep if step_index == 0 => SimulatedStep { row_counts: [0; 4], ..step },
            DemoScenario::ZeroRows => SimulatedStep { row_counts: [0; 4], ..step },
            _ => step,
        };
        let is_last_step = step.name.is_none() || step.end_time.is_none();
        steps.push(step);
        if is_last_step {
            break;
        }
    }
    RunPlan { execution_id, steps, is_complete: scenario != DemoScenario::Incomplete }
}

/// Scales the times in `run_plan` to a total of at most 15 seconds, for interactive use.
pub fn compress_run_plan(mut run_plan: RunPlan, start_time: Time) -> RunPlan {
    let last_end_time = run_plan.steps.iter().filter_map(|step| step.end_time).max();
    let original_seconds = last_end_time.map_or(1.0, |end_time| (end_time - start_time).as_seconds_f64());
    let target_seconds = (3.0 + run_plan.steps.len() as f64 * 0.5).min(15.0);
    let scale_time = |time: Time| {
        let scaled_seconds = (time - start_time).as_seconds_f64() * target_seconds / original_seconds;
        start_time + TimeDelta::milliseconds((scaled_seconds * 1e3) as i64)
    };
    for step in &mut run_plan.steps {
        (step.start_time, step.end_time) = (scale_time(step.start_time), step.end_time.map(scale_time));
    }
    run_plan
}
