//! Converts a `MessageDocument` to the payload of each webhook kind, within the provider's size limits.

use serde_json::{Value, json};

use crate::alert::notifications::Notification;
use crate::assess::Assessment;
use crate::config::WebhookKind;
use crate::domain::{MessageBody, NotificationEvent, format_count, truncate_to_bytes};
use crate::present::{MessageDocument, StatusColor, format_rfc3339};

/// Slack accepts 50 blocks of 3,000 characters each. Escaping can make a line five times as long.
const MAX_SLACK_SECTION_BYTES: usize = 3_000;
const MAX_SLACK_LINE_BYTES: usize = 590;
const MAX_SLACK_TEXT_BYTES: usize = 12_000;
/// Teams accepts about 28 KB, and reportedly overestimates the payload size.
const MAX_TEAMS_BODY_BYTES: usize = 12_000;
/// PagerDuty accepts 512 KB, with a summary of at most 1,024 characters.
const MAX_PAGER_DETAILS_BYTES: usize = 50_000;
const MAX_JSON_EVENTS: usize = 2_000;

/// Returns the lines of `document` that fit in `available_bytes` according to `measure_line`, followed by
/// a count of the omitted lines.
fn truncate_lines(
    document: &MessageDocument,
    mut available_bytes: usize,
    measure_line: impl Fn(&str) -> usize,
) -> Vec<String> {
    let all_lines = document.render_paragraphs().join(&String::new());
    let mut lines = Vec::new();
    for line in &all_lines {
        let Some(remaining_bytes) = available_bytes.checked_sub(measure_line(line)) else { break };
        available_bytes = remaining_bytes;
        lines.push(line.clone());
    }
    let omitted_count = all_lines.len() - lines.len();
    lines.extend((omitted_count > 0).then(|| format!("… and {}", format_count(omitted_count, "more line"))));
    lines
}

/// Builds `plain_text` blocks, in which Slack parses neither formatting nor mentions.
fn build_slack_payload(document: &MessageDocument) -> Value {
    let escape_text = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let format_line = |line: &str| escape_text(&truncate_to_bytes(line, MAX_SLACK_LINE_BYTES));
    let mut sections = vec![escape_text(&document.format_subject())];
    let lines = truncate_lines(document, MAX_SLACK_TEXT_BYTES, |line| format_line(line).len() + 1);
    for (line_index, text) in lines.iter().map(|line| format_line(line)).enumerate() {
        match sections.last_mut() {
            Some(section) if line_index > 0 && section.len() + text.len() < MAX_SLACK_SECTION_BYTES => {
                *section = format!("{section}\n{text}")
            }
            _ if text.is_empty() => {}
            _ => sections.push(text),
        }
    }
    let build_block = |(section_index, text): (usize, &String)| {
        let block_type = if section_index == 0 && text.len() <= 150 { "header" } else { "section" };
        json!({ "type": block_type, "text": { "type": "plain_text", "text": text, "emoji": false } })
    };
    // The top-level `text` is not plain text, so a word joiner after each `@` prevents mentions.
    json!({
        "text": sections[0].replace('@', "@\u{2060}"), "mrkdwn": false, "unfurl_links": false, "unfurl_media": false,
        "blocks": sections.iter().enumerate().map(build_block).collect::<Value>(),
    })
}

/// Builds an Adaptive Card. A TextRun, unlike a TextBlock, is never parsed as Markdown.
fn build_teams_payload(document: &MessageDocument) -> Value {
    let color = match document.color {
        StatusColor::Critical => "attention",
        StatusColor::Warning => "warning",
        StatusColor::Success => "good",
        StatusColor::Active | StatusColor::Neutral => "default",
    };
    let build_block =
        |text_run: Value, spacing| json!({ "type": "RichTextBlock", "spacing": spacing, "inlines": [text_run] });
    let build_line_block =
        |line: &str, spacing| build_block(json!({ "type": "TextRun", "text": line.trim_start() }), spacing);
    let title_text_run = json!({ "type": "TextRun", "text": document.format_subject(), "weight": "bolder", "size": "medium", "color": color });
    let (mut body_blocks, mut spacing) = (vec![build_block(title_text_run, "none")], "default");
    let measure_line = |line: &str| build_line_block(line, "default").to_string().len();
    for line in truncate_lines(document, MAX_TEAMS_BODY_BYTES, measure_line) {
        if !line.is_empty() {
            body_blocks.push(build_line_block(&line, spacing));
        }
        spacing = if line.is_empty() { "default" } else { "none" };
    }
    json!({ "type": "message", "attachments": [{
        "contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null,
        "content": {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json", "type": "AdaptiveCard", "version": "1.2",
            "msteams": { "width": "Full" }, "body": body_blocks,
        },
    }] })
}

fn build_json_payload(
    message_id: &str,
    document: &MessageDocument,
    notifications: &[Notification],
    assessment: &Assessment,
) -> Value {
    let zone = assessment.clock.zone;
    let build_event = |Notification { event, incident, problem, .. }: &Notification| {
        let event_name = match event {
            NotificationEvent::Opened | NotificationEvent::Escalated => "opened",
            NotificationEvent::Reminder | NotificationEvent::Acknowledged => "reminder",
            NotificationEvent::Recovered => "recovered",
            NotificationEvent::Dismissed | NotificationEvent::Expired => "lapsed",
        };
        json!({
            "event": event_name, "escalated": *event == NotificationEvent::Escalated,
            "incident": incident.key, "kind": incident.kind, "severity": incident.get_severity(),
            "subject": incident.subject, "detail": incident.detail, "opened": format_rfc3339(incident.opened_at, zone),
            "since": format_rfc3339(problem.as_ref().and_then(|problem| problem.started_at), zone),
        })
    };
    json!({
        "id": message_id, "server": assessment.settings.name, "at": format_rfc3339(assessment.clock.now, zone),
        "title": document.title, "text": document.render_text(),
        "events": notifications.iter().take(MAX_JSON_EVENTS).map(build_event).collect::<Value>(),
        "events_left_out": notifications.len().saturating_sub(MAX_JSON_EVENTS),
    })
}

/// For PagerDuty, `message_id` is the `dedup_key`.
pub fn build_webhook_body(
    kind: WebhookKind,
    message_id: &str,
    document: &MessageDocument,
    notifications: &[Notification],
    assessment: &Assessment,
) -> MessageBody {
    MessageBody::Json(match kind {
        WebhookKind::Slack => build_slack_payload(document),
        WebhookKind::Teams => build_teams_payload(document),
        WebhookKind::Json => build_json_payload(message_id, document, notifications, assessment),
        WebhookKind::PagerDuty => {
            let severity = match document.color {
                StatusColor::Critical => "critical",
                StatusColor::Warning => "warning",
                _ => "info",
            };
            let details = truncate_lines(document, MAX_PAGER_DETAILS_BYTES, str::len).join("\n");
            json!({
                "event_action": "trigger", "dedup_key": message_id, "client": "etltop",
                "payload": {
                    "summary": document.format_subject(), "source": truncate_to_bytes(&assessment.settings.format_title(), 255), "severity": severity,
                    "timestamp": format_rfc3339(assessment.clock.now, assessment.clock.zone), "custom_details": { "details": details },
                },
            })
        }
    })
}

/// Builds the event that acknowledges or resolves a PagerDuty alert.
pub fn build_pager_update_body(event_action: &str, dedup_key: &str) -> MessageBody {
    MessageBody::Json(json!({ "event_action": event_action, "dedup_key": dedup_key }))
}

/// Builds the bodies that test a webhook. For PagerDuty, a second body resolves the test alert.
pub fn build_test_bodies(kind: WebhookKind, message_id: &str, assessment: &Assessment) -> Vec<MessageBody> {
    let resolve_body = (kind == WebhookKind::PagerDuty).then(|| build_pager_update_body("resolve", message_id));
    let document = MessageDocument::build_test_message(assessment);
    [build_webhook_body(kind, message_id, &document, &[], assessment)].into_iter().chain(resolve_body).collect()
}
