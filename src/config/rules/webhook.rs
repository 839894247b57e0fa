//! `[[webhook]]`: an HTTP notification channel and its credentials.

use std::path::PathBuf;

use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use crate::config::connection::decode_url_component;

const PAGERDUTY_EVENTS_URL: &str = "https://events.pagerduty.com/v2/enqueue";

/// An HTTP notification channel.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "RawWebhook"))]
#[serde(try_from = "RawWebhook")]
pub struct Webhook {
    pub name: String,
    pub kind: WebhookKind,
    pub url: SecretUrl,
    /// PagerDuty's routing key, or a bearer token for plain JSON.
    pub secret: Option<SecretString>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum WebhookKind {
    Slack,
    Teams,
    PagerDuty,
    #[strum(serialize = "JSON")]
    Json,
}

/// A URL whose path may be a credential, so only its host is displayed.
#[derive(Clone, serde_with::DeserializeFromStr)]
pub struct SecretUrl(Url);

impl SecretUrl {
    pub fn expose_url(&self) -> &Url {
        &self.0
    }

    /// Returns each component of the credentials, the path and the query, both encoded and decoded.
    pub fn list_secrets(&self) -> Vec<String> {
        let parts = self.0.path().split('/').chain(self.0.query().unwrap_or_default().split(['&', '=']));
        let parts = parts.chain([self.0.username()]).chain(self.0.password());
        parts.clone().filter_map(|part| decode_url_component(part).ok()?).chain(parts.map(String::from)).collect()
    }

    pub fn get_host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    pub fn is_loopback(&self) -> bool {
        let ip_address = self.get_host().trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        self.get_host() == "localhost" || ip_address.is_ok_and(|ip_address| ip_address.is_loopback())
    }

    fn is_secure_transport(&self) -> bool {
        self.0.scheme() == "https" || self.is_loopback()
    }
}

impl std::fmt::Debug for SecretUrl {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.get_host())
    }
}

impl std::str::FromStr for SecretUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
        let url = Self(url.ok_or("not an HTTP URL; use the format https://host/path")?);
        if !url.is_secure_transport() && (url.0.password().is_some() || !url.0.username().is_empty()) {
            return Err("this URL would send its credentials in cleartext; use https://".into());
        }
        Ok(url)
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct RawWebhook {
    /// The name by which an `[[alert]]` refers to the webhook.
    name: String,
    /// The payload format.
    kind: WebhookKind,
    /// The URL that the payload is posted to.
    url: Option<SecretUrl>,
    /// PagerDuty's integration key.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    routing_key: Option<SecretString>,
    /// A bearer token, for the `json` kind.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    token: Option<SecretString>,
    /// The certificate of a private CA that signed the server's certificate.
    ca_file: Option<PathBuf>,
}

impl TryFrom<RawWebhook> for Webhook {
    type Error = String;

    fn try_from(RawWebhook { name, kind, url, routing_key, token, ca_file }: RawWebhook) -> Result<Self, String> {
        let name = name.trim().to_lowercase();
        if name.is_empty() || name.contains(['@', ';', ',']) {
            return Err("a webhook's `name` must be nonempty and contain no @ ; or , as in ops-slack".into());
        }
        let (url, secret) = match (kind, url, routing_key, token) {
            (WebhookKind::PagerDuty, url, Some(key), None) => {
                (url.map_or_else(|| PAGERDUTY_EVENTS_URL.parse(), Ok)?, Some(key))
            }
            (WebhookKind::PagerDuty, ..) => {
                return Err("a PagerDuty webhook needs `routing_key`, and does not accept `token`".into());
            }
            (WebhookKind::Json, Some(url), None, token) => (url, token),
            (_, Some(url), None, None) => (url, None),
            _ => {
                return Err(format!(
                    "a {kind} webhook needs `url`; `routing_key` applies only to PagerDuty, and `token` only to JSON"
                ));
            }
        };
        if !url.is_secure_transport() && (kind != WebhookKind::Json || secret.is_some()) {
            return Err("this webhook's secret would be sent in cleartext; use https://".into());
        }
        Ok(Self { name, kind, url, secret, ca_file })
    }
}
