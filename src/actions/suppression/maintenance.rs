//! The action that starts, changes or ends the maintenance window of a server.

use crate::actions::action::{Action, ActionPlan, ActionRequest, FormFields};
use crate::actions::action_definition::{ActionDefinition, TargetScope};
use crate::actions::action_rejection::{ActionRejection, PlanResult, reject_action};
use crate::actions::action_target::ActionTarget;
use crate::actions::guards::list_unshared_journal_warnings;
use crate::assess::{Assessment, CATCH_UP_PERIOD};
use crate::config::KeyCommand;
use crate::domain::{ActionKind, JournalPayload, MaintenanceWindow, Mute, SubjectRef, Time};
use crate::present::{format_age, format_timestamp};

const SYNTAX_HINT: &str = "enter a duration (2h), an end time (until 04:00), or `end`";

/// Suppress every alert of a server for a period, even while it cannot be read
#[derive(Debug, Default, clap::Args)]
pub struct MaintenanceAction {
    /// 2h; until 04:00; 2027-01-04 08:00; or end
    #[arg(required = true)]
    pub period: Vec<String>,
}

fn parse_end_time(input_text: &str, assessment: &Assessment) -> PlanResult<Time> {
    match Mute::parse_schedule(input_text, assessment.clock) {
        Ok(Mute::Until(ends_at)) if ends_at - assessment.clock.now <= MaintenanceWindow::MAX_DURATION => Ok(ends_at),
        Ok(Mute::Until(_)) => reject_action("a maintenance window lasts at most 7 days"),
        Ok(Mute::Recurring { .. }) => reject_action("a recurring window belongs in the config, under [[maintenance]]"),
        Err(_) if input_text.is_empty() => reject_action(SYNTAX_HINT),
        Err(_) => reject_action(format!("`{input_text}` is not a duration or a time in the future; {SYNTAX_HINT}")),
    }
}

impl Action for MaintenanceAction {
    fn get_definition(&self) -> ActionDefinition {
        ActionDefinition {
            examples: &["maintenance 2h --reason 'CU 17'", "maintenance until 04:00", "maintenance end"],
            target_scope: TargetScope::Server,
            ..ActionDefinition::new(ActionKind::Maintenance, &[KeyCommand::Maintenance], "Maintenance of")
        }
    }

    fn list_form_fields(&self, assessment: &Assessment, _: &[SubjectRef]) -> FormFields {
        vec![("Period", assessment.find_active_maintenance().map_or_default(|_| "end".into()))]
    }

    fn apply_form_values(&self, values: &[&str]) -> Option<ActionRequest> {
        Some(Self { period: vec![values[0].into()] }.into())
    }

    fn complete_plan(&self, plan: ActionPlan, assessment: &Assessment, _: &ActionTarget) -> PlanResult<ActionPlan> {
        let (input_text, clock) = (self.period.join(" ").trim().to_string(), assessment.clock);
        let (active_window, server_name) = (assessment.find_active_maintenance(), &assessment.settings.name);
        let is_end = input_text.eq_ignore_ascii_case("end");
        if is_end && active_window.is_none() {
            return Err(ActionRejection::NothingToDo(format!("{server_name} is not in maintenance")));
        }
        let ends_at = if is_end { clock.now } else { parse_end_time(&input_text, assessment)? };
        let started_at = active_window.map_or(clock.now, |window| window.started_at);
        let format_end = |time| format!("until {}", format_timestamp(time, clock.zone));
        let new_value = if is_end { "ended".into() } else { format_end(ends_at) };
        let catch_up_text =
            format!("what is still broken is alerted; delayed loads get {} to catch up", format_age(CATCH_UP_PERIOD));
        let mut detail_fields = vec![
            ("Window", if is_end { "ends now".into() } else { format!("{new_value} ({})", clock.zone) }),
            ("Afterwards", catch_up_text),
        ];
        let mut warnings = list_unshared_journal_warnings(assessment, "will not know of it");
        if !is_end {
            detail_fields.insert(1, ("Covers", "every problem of this server, and unreadable sources".into()));
            if assessment.snapshot.operational_state.is_journal_shared {
                warnings.push(
                    "a watcher under another account reads the window from the server, so let it run one cycle first"
                        .into(),
                );
            }
        }
        // The plan has no comparison key, because a relative end such as "2h" changes until it is confirmed.
        Ok(ActionPlan {
            subject_name: server_name.clone(),
            description: format!("maintenance {input_text}"),
            payload: Some(JournalPayload::Maintenance { window: MaintenanceWindow { started_at, ends_at }, is_end }),
            detail_prefix: format!("maintenance {new_value},"),
            value_change: Some((
                active_window.map_or_else(|| "none".into(), |window| format_end(window.ends_at)),
                new_value,
            )),
            detail_fields,
            warnings,
            ..plan
        })
    }
}
