//! Runs actions, lookups and exports on worker threads, so that they do not block key handling.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use crate::actions::{
    ActionPlan, ActionResult, BatchProgress, RejectsSelector, execute_plan, list_agent_jobs, read_load_history,
    read_rejected_rows, run_batch, start_detached_batch,
};
use crate::assess::Assessment;
use crate::db;
use crate::domain::{ActionOutcome, format_count};
use crate::platform::{WriteMode, open_private_file};
use crate::present::{MessageDocument, write_csv_objects};
use crate::tui::app::{ExportContent, LookupRequest, WorkerEvent};
use crate::tui::overlays::ConfirmedBatch;

type EventSender = Arc<dyn Fn(WorkerEvent) + Send + Sync>;

/// Writes `export_content` to a new file named `file_name`. Returns the status message.
fn write_export(file_name: &str, export_content: &ExportContent, assessment: &Assessment) -> io::Result<String> {
    let mut file = open_private_file(file_name, WriteMode::CreateNew)?;
    let content_description = match export_content {
        ExportContent::Objects(field_names, json_objects) => {
            write_csv_objects(&mut file, field_names, json_objects.iter().cloned())?;
            format_count(json_objects.len(), "row")
        }
        ExportContent::Text(text) => writeln!(file, "{text}").map(|()| "Details".into())?,
        ExportContent::Grid(grid) => grid.write_csv(&mut file).map(|()| format_count(grid.rows.len(), "row"))?,
        ExportContent::Handover(start_time) => {
            file.write_all(MessageDocument::build_handover_report(assessment, *start_time).render_html().as_bytes())?;
            "Handover".into()
        }
    };
    Ok(format!("{content_description} written to {}", std::path::absolute(file_name)?.display()))
}

pub struct Workers {
    send_event: EventSender,
    /// The latest assessment by server name, against which a batch revalidates each plan before execution.
    latest_assessments: Arc<Mutex<HashMap<String, Arc<Assessment>>>>,
    action_threads: Vec<(JoinHandle<()>, Option<Arc<BatchProgress>>)>,
}

impl Workers {
    pub fn new(send_event: impl Fn(WorkerEvent) + Send + Sync + 'static) -> Self {
        Self { send_event: Arc::new(send_event), latest_assessments: Arc::default(), action_threads: Vec::new() }
    }

    pub fn update_assessments(&self, assessments: &[Arc<Assessment>]) {
        let assessments_by_name =
            assessments.iter().map(|assessment| (assessment.settings.name.clone(), assessment.clone()));
        self.latest_assessments.lock().extend(assessments_by_name);
    }

    pub fn spawn_lookup(&self, lookup_request: LookupRequest, assessment: Arc<Assessment>) {
        let connector = db::build_connector(&assessment.settings.address);
        let (send_event, format_error) = (self.send_event.clone(), |error: anyhow::Error| format!("{error:#}"));
        thread::spawn(move || {
            send_event(match lookup_request {
                LookupRequest::LoadHistory(subject_ref) => WorkerEvent::LoadHistory(
                    subject_ref,
                    read_load_history(&assessment, subject_ref, &connector).map_err(format_error),
                ),
                LookupRequest::RejectedRows(subject_ref, step_index) => {
                    let rejects_selector =
                        step_index.map_or(RejectsSelector::MaxRejectedCount, RejectsSelector::StepIndex);
                    WorkerEvent::RejectedRows(
                        read_rejected_rows(&assessment, subject_ref, &rejects_selector, &connector)
                            .map_err(format_error),
                    )
                }
                LookupRequest::AgentJobs => WorkerEvent::AgentJobs(list_agent_jobs(&connector).map_err(format_error)),
            });
        });
    }

    pub fn spawn_export(&self, file_name: String, export_content: ExportContent, assessment: Arc<Assessment>) {
        let send_event = self.send_event.clone();
        thread::spawn(move || {
            let message = write_export(&file_name, &export_content, &assessment)
                .unwrap_or_else(|error| format!("✗ cannot write {file_name}: {error}"));
            send_event(WorkerEvent::StatusText(message));
        });
    }

    pub fn spawn_batch(
        &mut self,
        confirmed_batch: ConfirmedBatch,
        progress: Option<Arc<BatchProgress>>,
        assessment: Arc<Assessment>,
    ) {
        let connector = db::build_connector(&assessment.settings.address);
        let (send_event, latest_assessments, batch_progress) =
            (self.send_event.clone(), self.latest_assessments.clone(), progress.clone());
        let run_actions = move || {
            let ConfirmedBatch { batch, confirmation } = confirmed_batch;
            let report_result = |plan: &ActionPlan, result| {
                let (subject_name, is_batch) = (plan.subject_name.clone(), batch_progress.is_some());
                send_event(WorkerEvent::ActionResult { subject_name, result, is_batch })
            };
            if batch.is_detached() && batch.get_single_step_plan().is_none() {
                let result = start_detached_batch(&batch, &confirmation, &assessment, &connector);
                let subject_name = format!("batch {}", result.entry_id.as_deref().unwrap_or("of retriggers"));
                return send_event(WorkerEvent::ActionResult { subject_name, result, is_batch: false });
            }
            let first_plan = &batch.plans[0];
            let Some(progress) = &batch_progress else {
                return report_result(first_plan, execute_plan(first_plan, &confirmation, &assessment, &connector));
            };
            let get_assessment =
                || latest_assessments.lock().get(&assessment.settings.name).unwrap_or(&assessment).clone();
            if let Err(rejection) =
                run_batch(&batch, &confirmation, &get_assessment, &connector, progress, &report_result)
            {
                report_result(first_plan, ActionResult::new(ActionOutcome::Refused, rejection.to_string()));
            }
            send_event(WorkerEvent::BatchFinished);
        };
        self.action_threads.retain(|(thread_handle, _)| !thread_handle.is_finished());
        self.action_threads.push((thread::spawn(run_actions), progress));
    }

    /// Waits for the action threads. A batch of edits or a catch-up is abandoned; a batch of retriggers has its own process.
    pub fn join_action_threads(mut self, log_message: &impl Fn(&str)) {
        self.action_threads.retain(|(thread_handle, _)| !thread_handle.is_finished());
        self.action_threads.iter().flat_map(|(_, progress)| progress).for_each(|progress| progress.abandon_batch());
        if !self.action_threads.is_empty() {
            log_message("waiting for an action to finish; Ctrl-C leaves the action's outcome unknown");
        }
        for (thread_handle, progress) in self.action_threads {
            _ = thread_handle.join();
            if let Some(progress) = progress {
                log_message(&progress.format_summary());
            }
        }
    }
}
