//! Sends HTTP requests. Error messages never include the URL, because its path may contain a secret.

use std::path::Path;

use anyhow::Context;
use chrono::{DateTime, TimeDelta, Utc};
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Certificate, Client, RequestBuilder, StatusCode, redirect};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::delivery_result::{DeliveryError, DeliveryErrorKind, SendReceipt};
use crate::config::{SecretUrl, Webhook, WebhookKind};
use crate::domain::{redact_secrets, truncate_to_bytes};

/// Builds a client that uses the proxy of `HTTPS_PROXY`, `HTTP_PROXY` or `ALL_PROXY`, except for `NO_PROXY`.
fn build_client(url: &SecretUrl, ca_file: Option<&Path>) -> anyhow::Result<Client> {
    // A redirect could leak the secret to another host, and would turn a POST into a GET that appears to succeed.
    let mut builder =
        Client::builder().redirect(redirect::Policy::none()).user_agent(concat!("etltop/", env!("CARGO_PKG_VERSION")));
    if let Some(path) = ca_file {
        let read_certificates = || {
            let certificates = Certificate::from_pem_bundle(&std::fs::read(path)?)?;
            anyhow::ensure!(!certificates.is_empty(), "it has no PEM certificate");
            Ok(certificates)
        };
        builder = builder.tls_certs_merge(
            read_certificates().with_context(|| format!("cannot read the CA file {}", path.display()))?,
        );
    }
    if url.is_loopback() {
        builder = builder.no_proxy();
        // Loading the system's certificates takes longer than the request.
        if url.expose_url().scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
    }
    Ok(builder.build()?)
}

/// Parses `Retry-After`, which is a number of seconds or a date (RFC 9110, section 10.2.3).
fn parse_retry_after(headers: &HeaderMap) -> Option<TimeDelta> {
    let get_header = |name| headers.get(name)?.to_str().ok();
    let parse_date = |text: &str| Some(DateTime::parse_from_rfc2822(text).ok()?.to_utc());
    let header_text = get_header(RETRY_AFTER)?;
    match header_text.parse::<u32>() {
        Ok(seconds) => Some(TimeDelta::seconds(seconds.into())),
        Err(_) => Some(parse_date(header_text)? - get_header(DATE).and_then(parse_date).unwrap_or_else(Utc::now)),
    }
}

/// Returns true if a successful response came from the service, and not from a proxy or a login page, and confirms
/// the request. `webhook_kind` is `None` for a heartbeat.
fn is_confirmation(webhook_kind: Option<WebhookKind>, status_code: StatusCode, body: &str) -> bool {
    match webhook_kind {
        Some(WebhookKind::PagerDuty) => status_code == StatusCode::ACCEPTED,
        // Slack's workflow triggers and some compatible services answer in JSON, or with no content.
        Some(WebhookKind::Slack) => {
            let is_json_success = |json: Value| json["ok"] == true || json["success"] == true;
            body.eq_ignore_ascii_case("ok")
                || status_code == StatusCode::NO_CONTENT
                || serde_json::from_str(body).is_ok_and(is_json_success)
        }
        // Legacy Teams connectors always return 200, with the actual status in the response body.
        Some(WebhookKind::Teams) => !body.starts_with('<') && !body.contains("returned HTTP error"),
        Some(WebhookKind::Json) => true,
        // Healthchecks answers `OK (not found)` or `OK (rate limited)` to a ping that it does not record.
        None => !body.starts_with("OK ("),
    }
}

async fn send_request(
    url: &SecretUrl,
    request: RequestBuilder,
    webhook: Option<&Webhook>,
) -> Result<(), DeliveryError> {
    let (host, webhook_kind) = (url.get_host(), webhook.map(|webhook| webhook.kind));
    let mut response = request.send().await.map_err(|error| {
        let kind = if error.is_connect() { DeliveryErrorKind::ChannelFailure } else { DeliveryErrorKind::NoResponse };
        kind.with_cause(format!("cannot reach {host}: {}", anyhow::Error::from(error.without_url()).root_cause()))
    })?;
    let retry_after = parse_retry_after(response.headers());
    let (status_code, first_chunk) = (response.status(), response.chunk().await.ok().flatten().unwrap_or_default());
    let response_text = String::from_utf8_lossy(&first_chunk);
    if status_code.is_success() && is_confirmation(webhook_kind, status_code, response_text.trim()) {
        return Ok(());
    }
    let secret = webhook.and_then(|webhook| webhook.secret.as_ref()).map(|secret| secret.expose_secret().into());
    let response_text = redact_secrets(&response_text, &Vec::from_iter(url.list_secrets().into_iter().chain(secret)));
    let kind = match status_code.as_u16() {
        400 if webhook_kind == Some(WebhookKind::PagerDuty) => DeliveryErrorKind::InvalidMessage,
        400 | 401 | 403..=405 | 410 | 413 | 422 => DeliveryErrorKind::Rejected,
        _ => DeliveryErrorKind::ChannelFailure,
    };
    let qualifier = if status_code.is_success() { " with no confirmation" } else { "" };
    let cause = format!("{host} returned {status_code}{qualifier}: {}", truncate_to_bytes(response_text.trim(), 200));
    Err(DeliveryError { retry_after, ..kind.with_cause(cause) })
}

pub async fn post_json(
    webhook: &Webhook,
    message_id: &str,
    json_payload: &Value,
) -> Result<SendReceipt, DeliveryError> {
    let (mut json_payload, secret) = (json_payload.clone(), webhook.secret.as_ref().map(ExposeSecret::expose_secret));
    let mut request = build_client(&webhook.url, webhook.ca_file.as_deref())?.post(webhook.url.expose_url().clone());
    match secret {
        Some(routing_key) if webhook.kind == WebhookKind::PagerDuty => json_payload["routing_key"] = routing_key.into(),
        Some(token) => request = request.bearer_auth(token),
        None => {}
    }
    let request = request
        .header("Content-Type", "application/json")
        .header("Idempotency-Key", message_id)
        .body(json_payload.to_string());
    send_request(&webhook.url, request, Some(webhook)).await?;
    Ok(SendReceipt::Sent(format!("{} accepted the message", webhook.url.get_host())))
}

pub async fn send_heartbeat_request(url: &SecretUrl) -> Result<(), DeliveryError> {
    send_request(url, build_client(url, None)?.get(url.expose_url().clone()), None).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_date() {
        for (retry_after, expected_seconds) in
            [("120", Some(120)), ("Wed, 06 Jan 2027 08:10:00 GMT", Some(600)), ("soon", None)]
        {
            let header_pairs = [(RETRY_AFTER, retry_after), (DATE, "Wed, 06 Jan 2027 08:00:00 GMT")];
            let headers = HeaderMap::from_iter(header_pairs.map(|(name, value)| (name, value.parse().unwrap())));
            assert_eq!(parse_retry_after(&headers), expected_seconds.map(TimeDelta::seconds));
        }
    }
}
