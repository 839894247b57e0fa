//! `[mail]`: the mail route, the sender and the fallback recipients.

use std::path::PathBuf;

use lettre::message::{Mailbox, Mailboxes};
use secrecy::SecretString;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::config::connection::decode_url_component;
use crate::config::toml_text::deserialize_string_list;
use crate::domain::Destination;

const SYNTAX_HINT: &str =
    "use smtp://host:587?tls=required, smtps://host:465, smtp://host:25, dbmail:PROFILE or file:DIRECTORY";

/// How mail is sent.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "RawMailSettings"))]
#[serde(try_from = "RawMailSettings")]
pub struct MailSettings {
    pub route: MailRoute,
    /// If `None`, Database Mail uses the sender of its profile.
    pub sender: Option<Mailbox>,
    pub fallback_recipients: Vec<Destination>,
}

#[derive(Clone, Debug, serde_with::DeserializeFromStr)]
pub enum MailRoute {
    Smtp(SmtpRelay),
    /// If `profile` is `None`, the login's default profile is used.
    DatabaseMail {
        profile: Option<String>,
    },
    Directory(PathBuf),
}

#[derive(Clone, Debug)]
pub struct SmtpRelay {
    pub host: String,
    pub port: u16,
    pub tls: MailTls,
    pub user: Option<String>,
    pub password: Option<SecretString>,
    pub password_command: Option<Vec<String>>,
    /// Prints an OAuth2 access token, which replaces the password.
    pub token_command: Option<Vec<String>>,
    pub ca_file: Option<PathBuf>,
    pub hello_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MailTls {
    None,
    Opportunistic,
    StartTls,
    Implicit,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct RawMailSettings {
    /// `smtp://host:587?tls=required`, `smtps://host:465`, `dbmail:PROFILE` or `file:DIRECTORY`.
    url: MailRoute,
    /// The sender's address.
    #[serde(default, deserialize_with = "deserialize_mailbox", rename = "from")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    sender: Option<Mailbox>,
    /// The recipients of alerts that have no owner or rule.
    #[serde(default, deserialize_with = "deserialize_addresses", rename = "fallback_to")]
    #[cfg_attr(test, schemars(with = "crate::config::toml_text::StringList"))]
    fallback_recipients: Vec<Destination>,
    /// A program that prints the SMTP password, and its arguments.
    password_command: Option<Vec<String>>,
    /// A program that prints an OAuth2 access token for XOAUTH2, and its arguments.
    token_command: Option<Vec<String>>,
    /// The domain name in EHLO. The default is this machine's fully qualified name, or else its IP address.
    hello_name: Option<String>,
    /// The certificate of a private CA that signed the relay's certificate.
    ca_file: Option<PathBuf>,
}

impl TryFrom<RawMailSettings> for MailSettings {
    type Error = &'static str;

    fn try_from(raw_settings: RawMailSettings) -> Result<Self, Self::Error> {
        let RawMailSettings {
            url: mut route,
            sender,
            fallback_recipients,
            password_command,
            token_command,
            hello_name,
            ca_file,
        } = raw_settings;
        let has_secret_command = password_command.is_some() || token_command.is_some();
        match &mut route {
            MailRoute::Smtp(relay) if relay.user.is_none() && has_secret_command => {
                return Err("`password_command` or `token_command` needs a login in the URL, as in smtps://user@host");
            }
            MailRoute::Smtp(relay)
                if token_command.is_some() && (relay.password.is_some() || password_command.is_some()) =>
            {
                return Err("[mail] has both `token_command` and a password; remove one");
            }
            MailRoute::Smtp(_)
                if hello_name.as_ref().is_some_and(|name| {
                    !name.contains(['.', ':']) || !name.bytes().all(|byte| byte.is_ascii_graphic())
                }) =>
            {
                return Err("`hello_name` must be a fully qualified name, such as etl01.example.com");
            }
            MailRoute::Smtp(relay) => {
                *relay = SmtpRelay { password_command, token_command, ca_file, hello_name, ..relay.clone() }
            }
            _ if has_secret_command || ca_file.is_some() || hello_name.is_some() => {
                return Err(
                    "`password_command`, `token_command`, `hello_name` and `ca_file` under [mail] apply only to SMTP",
                );
            }
            _ => {}
        }
        if sender.is_none() && !matches!(route, MailRoute::DatabaseMail { .. }) {
            return Err("[mail] needs `from`, the sender's address");
        }
        Ok(Self { route, sender, fallback_recipients })
    }
}

impl std::fmt::Display for MailRoute {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Smtp(relay) => write!(formatter, "{}:{}", relay.host, relay.port),
            Self::DatabaseMail { .. } => formatter.write_str("Database Mail"),
            Self::Directory(directory) => write!(formatter, "the directory {}", directory.display()),
        }
    }
}

impl std::str::FromStr for MailRoute {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let strip_scheme =
            |scheme| text.trim().strip_prefix(scheme).map(|path: &str| path.strip_prefix("//").unwrap_or(path));
        if let Some(path) = strip_scheme("file:") {
            return Ok(Self::Directory(path.into()));
        }
        if let Some(profile) = strip_scheme("dbmail:").map(str::trim) {
            return Ok(Self::DatabaseMail { profile: (!profile.is_empty()).then(|| profile.into()) });
        }

        let url = url::Url::parse(text.trim()).map_err(|error| format!("invalid mail URL ({error}); {SYNTAX_HINT}"))?;
        if url.fragment().is_some() || url.path().len() > 1 {
            return Err("invalid mail URL; percent-encode any of @ : / ? # in a login".into());
        }
        let (tls, default_port) = match (url.scheme(), url.query()) {
            ("smtps", None) => (MailTls::Implicit, 465),
            ("smtp", Some("tls=required")) => (MailTls::StartTls, 587),
            ("smtp", Some("tls=opportunistic")) => (MailTls::Opportunistic, 587),
            ("smtp", None) => (MailTls::None, 25),
            _ => return Err(format!("invalid mail URL; {SYNTAX_HINT}")),
        };
        let (user, password) =
            (decode_url_component(url.username())?, decode_url_component(url.password().unwrap_or_default())?);
        if (user.is_some() || password.is_some()) && matches!(tls, MailTls::None | MailTls::Opportunistic) {
            return Err("this mail URL could send its password in cleartext; add ?tls=required, or use smtps://".into());
        }
        let host = url.host_str().ok_or_else(|| format!("the mail URL has no host; {SYNTAX_HINT}"))?;
        Ok(Self::Smtp(SmtpRelay {
            host: host.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(default_port),
            password: password.map(Into::into),
            password_command: None,
            token_command: None,
            ca_file: None,
            hello_name: None,
            tls,
            user,
        }))
    }
}

pub fn to_destination(mailbox: &Mailbox) -> Destination {
    Destination(format!("{}@{}", mailbox.email.user(), mailbox.email.domain().to_lowercase()))
}

/// Parses a free-form address list. Returns the valid mailboxes and the invalid fragments.
pub fn parse_recipients(text: &str) -> (Vec<Mailbox>, Vec<String>) {
    let (mut valid_recipients, mut invalid_recipients) = (Vec::<Mailbox>::new(), Vec::new());
    for part in text.split([';', '\n', '\r']).map(str::trim).filter(|part| !part.is_empty()) {
        if let Ok(mailboxes) = part.parse::<Mailboxes>() {
            valid_recipients.extend(mailboxes);
            continue;
        }
        // An unquoted `Lee, Ana <ana@x>`, or one invalid address in a comma list, must not discard the others.
        let segments: Vec<_> = part.split(',').map(str::trim).filter(|segment| !segment.is_empty()).collect();
        for (index, segment) in segments.iter().enumerate() {
            let is_surname = segments.get(index + 1).is_some_and(|next_segment| next_segment.find('<') > Some(0));
            if !segment.contains('@') && !is_surname {
                invalid_recipients.push(segment.to_string());
            }
            // Text after a bare address was probably entered in the wrong field, so report it as invalid.
            let is_bare_address = |token: &str| token.contains('@') && !token.contains(['<', '(', '[']);
            let (first_token, remainder) = segment.split_once(' ').unwrap_or_default();
            if is_bare_address(first_token) && !remainder.contains(['@', '(', '[']) {
                invalid_recipients.push(remainder.trim().into());
            }
            let tokens = segment.split([' ', '\t', '\u{a0}', '<', '>', '(', ')', '[', ']']);
            for token in tokens.filter(|token| token.contains('@')) {
                match token.trim_start_matches("mailto:").trim_matches(['\'', '"']).parse() {
                    Ok(address) => valid_recipients.push(Mailbox::new(None, address)),
                    Err(_) => invalid_recipients.push(token.into()),
                }
            }
        }
    }
    let mut unique_destinations = std::collections::HashSet::new();
    valid_recipients.retain(|mailbox| unique_destinations.insert(to_destination(mailbox)));
    (valid_recipients, invalid_recipients)
}

/// Returns the valid addresses in `text`, in lower case and without display names.
pub fn extract_addresses(text: &str) -> Vec<String> {
    parse_recipients(text).0.iter().map(|mailbox| to_destination(mailbox).0.to_lowercase()).collect()
}

/// Parses `text` like [`parse_recipients`], but returns an error if any address is invalid.
pub fn parse_recipients_strictly(text: &str) -> Result<Vec<Mailbox>, String> {
    let (valid_recipients, invalid_recipients) = parse_recipients(text);
    invalid_recipients.first().map_or(Ok(valid_recipients), |invalid_recipient| {
        Err(format!("`{invalid_recipient}` is not a mail address; use the format ana@example.com; dba@example.com"))
    })
}

pub fn build_address_error<E: Error>(text: &str) -> E {
    E::custom(format!("`{text}` is not a mail address; use the format dba@example.com"))
}

fn deserialize_mailbox<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Mailbox>, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.trim().parse().map(Some).map_err(|_| build_address_error(&text))
}

fn deserialize_addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Destination>, D::Error> {
    let text = deserialize_string_list(deserializer)?.join(";");
    Ok(parse_recipients_strictly(&text).map_err(D::Error::custom)?.iter().map(to_destination).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_address_does_not_discard_valid_recipients() {
        for (text, expected_addresses, expected_invalid_text) in [
            (" ana@x.com ;; Bo <bo@x.com>; ANA@x.com", "ana@x.com bo@x.com", ""),
            ("ana@x.com, bo@x.com", "ana@x.com bo@x.com", ""),
            ("Lee, Ana <ana@x.com>; o'brien@x.com", "ana@x.com o'brien@x.com", ""),
            ("ask Bob; ana@x.com, @@", "ana@x.com", "ask Bob @@"),
            (
                "Lee, Ana<ana@x.com>; Bo (bo@x.com); 'cy@x.com'; mailto:di@x.com",
                "ana@x.com bo@x.com cy@x.com di@x.com",
                "",
            ),
            ("ana@x.com, bob.x.com", "ana@x.com", "bob.x.com"),
            ("ana@x.com please call", "ana@x.com", "please call"),
            ("ana@x.com (Ana) bo@x.com", "ana@x.com bo@x.com", ""),
            ("", "", ""),
        ] {
            assert_eq!(extract_addresses(text).join(" "), expected_addresses);
            assert_eq!(parse_recipients(text).1.join(" "), expected_invalid_text);
        }
    }

    #[test]
    fn smtp_password_requires_tls() {
        let parse_route = |url: &str| url.parse::<MailRoute>();
        assert!(parse_route("smtp://u:p@relay").unwrap_err().contains("in cleartext"));
        assert!(parse_route("smtp://u:p@relay?tls=opportunistic").unwrap_err().contains("in cleartext"));
        assert!(parse_route("smtp://u:p@relay?tls=requird").is_err());
        assert!(parse_route("smtp://u:p@relay?tls=required").is_ok());
    }
}
