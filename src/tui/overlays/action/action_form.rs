//! The input fields of an action's dialog, and the request built from their values.

use tui_input::Input;

use crate::actions::{ActionBatch, ActionDefinition, ActionRejection, ActionRequest};
use crate::assess::Assessment;
use crate::domain::SubjectRef;

pub struct ActionForm {
    /// The request template, which holds the values that have no input field.
    pub request: ActionRequest,
    pub definition: ActionDefinition,
    pub fields: Vec<(&'static str, Input)>,
    /// True if the last of `fields` is the concurrency of the batch.
    has_concurrency_field: bool,
}

impl ActionForm {
    pub fn new(request: ActionRequest, targets: &[SubjectRef], assessment: &Assessment) -> Self {
        let (definition, mut fields) = (request.get_definition(), request.list_form_fields(assessment, targets));
        let has_concurrency_field = definition.is_concurrent() && targets.len() > 1;
        if has_concurrency_field {
            fields.push(("Concurrency", ActionBatch::DEFAULT_CONCURRENCY.to_string()));
        }
        let fields = fields.into_iter().map(|(label, initial_text)| (label, Input::new(initial_text))).collect();
        Self { request, definition, fields, has_concurrency_field }
    }

    /// Returns the request with the field values applied, and the maximum number of concurrent loads.
    pub fn build_request(&self) -> Result<(ActionRequest, usize), ActionRejection> {
        let mut field_values: Vec<_> = self.fields.iter().map(|(_, input)| input.value()).collect();
        let concurrency = field_values
            .pop_if(|_| self.has_concurrency_field)
            .map_or(Ok(ActionBatch::DEFAULT_CONCURRENCY), ActionBatch::parse_concurrency)?;
        Ok((self.request.apply_form_values(&field_values).unwrap_or_else(|| self.request.clone()), concurrency))
    }

    /// Returns the label of the reason input. A mail includes the reason as its note.
    pub fn get_reason_label(&self) -> &'static str {
        if self.definition.sends_mail { "Note" } else { "Reason" }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.iter().all(|(_, input)| input.value().is_empty())
    }
}
