//! Sends mail with Database Mail. `sp_send_dbmail` only queues it, so the status is queried later.

use super::delivery_result::{DeliveryError, DeliveryErrorKind, SendReceipt};
use super::outgoing_mail::OutgoingMail;
use crate::db::{self, ConnectionPurpose, Connector, ErrorKind, Query};

/// Builds the `sp_send_dbmail` call. Its last row is the `mailitem_id`, or NULL on failure.
fn build_send_query(profile: Option<&str>, mail: &OutgoingMail) -> Query {
    Query::build_with_parameters(|query| {
        let (recipients_text, from_address) = (mail.join_recipients(";"), mail.sender.map(ToString::to_string));
        let arguments = [
            ("profile_name", profile),
            ("recipients", Some(&*recipients_text)),
            ("from_address", from_address.as_deref()),
            ("subject", Some(mail.subject)),
            ("body", Some(mail.html)),
            ("body_format", Some("HTML")),
            ("importance", Some(if mail.is_urgent { "High" } else { "Normal" })),
        ];
        let bind_argument =
            |(name, value): (&str, Option<&str>)| Some(format!("@{name} = {}, ", query.bind_parameter(value?)));
        let arguments_sql: String = arguments.into_iter().filter_map(bind_argument).collect();
        format!(
            "DECLARE @returned int, @item int; EXEC @returned = msdb.dbo.sp_send_dbmail {arguments_sql}@mailitem_id = @item OUTPUT; \
             SELECT CASE WHEN @returned = 0 THEN @item END;"
        )
    })
}

fn build_status_query(mail_item_id: i64) -> Query {
    Query::build_with_parameters(|query| {
        let item_id_placeholder = query.bind_parameter(mail_item_id);
        format!("SELECT sent_status FROM msdb.dbo.sysmail_allitems WHERE mailitem_id = {item_id_placeholder}")
    })
}

fn build_last_error_query(mail_item_id: i64) -> Query {
    Query::build_with_parameters(|query| {
        let item_id_placeholder = query.bind_parameter(mail_item_id);
        format!(
            "SELECT TOP (1) description FROM msdb.dbo.sysmail_event_log WHERE mailitem_id = {item_id_placeholder} ORDER BY log_id DESC"
        )
    })
}

pub fn list_mail_statements() -> Vec<(&'static str, Query)> {
    let mail = OutgoingMail { is_urgent: true, ..OutgoingMail::default() };
    vec![
        ("Queue a mail with Database Mail", build_send_query(Some(""), &mail)),
        ("Read the send status of a mail", build_status_query(0)),
        ("Read the last error of a mail", build_last_error_query(0)),
    ]
}

fn to_delivery_error(error: &db::Error) -> DeliveryError {
    let fix_hint = if error.kind == ErrorKind::Denied { " (requires DatabaseMailUserRole in msdb)" } else { "" };
    DeliveryErrorKind::ChannelFailure.with_cause(format!("Database Mail did not accept the mail: {error}{fix_hint}"))
}

pub fn queue_mail(
    connector: &Connector,
    profile: Option<&str>,
    mail: &OutgoingMail,
) -> Result<SendReceipt, DeliveryError> {
    let mut connection = connector(ConnectionPurpose::Write).map_err(|error| to_delivery_error(&error))?;
    match connection.fetch_last_integer(&build_send_query(profile, mail)) {
        Ok(Some(mail_item_id)) => Ok(SendReceipt::Queued(mail_item_id)),
        Ok(None) => Err(DeliveryErrorKind::Rejected.with_cause("sp_send_dbmail did not queue the mail")),
        Err(error) if error.is_disconnect() => {
            Err(DeliveryErrorKind::NoResponse.with_cause(format!("{error}; the mail may have been queued")))
        }
        Err(error) => Err(to_delivery_error(&error)),
    }
}

pub fn check_mail_sent(connector: &Connector, mail_item_id: i64) -> Result<bool, DeliveryError> {
    let to_status_error = |error: db::Error| {
        DeliveryErrorKind::NoResponse
            .with_cause(format!("Database Mail queued the mail, but the status query failed: {error}"))
    };
    let mut connection = connector(ConnectionPurpose::Poll).map_err(to_status_error)?;
    let mut fetch_text = |query| {
        let values = connection.fetch_rows(&query)?.concat();
        db::Result::Ok(values.first().and_then(|value| value.to_text().map(String::from)))
    };
    match fetch_text(build_status_query(mail_item_id)).map_err(to_status_error)?.as_deref() {
        Some("failed") => {
            let last_error = fetch_text(build_last_error_query(mail_item_id)).unwrap_or_default();
            let cause = last_error.as_deref().unwrap_or("see sysmail_event_log");
            Err(DeliveryErrorKind::Rejected.with_cause(format!("Database Mail could not send the mail: {cause}")))
        }
        sent_status => Ok(sent_status == Some("sent")),
    }
}
