//! Normalizes error messages for comparison, and detects secondary errors.

use std::sync::LazyLock;

use regex_lite::Regex;

/// The prefix is sufficient to distinguish messages, and bounds the cost of many long messages.
const MAX_PREFIX_LENGTH: usize = 400;

/// Codes and phrases with which SSIS and SQL Server report that another error occurred.
const SECONDARY_ERROR_MARKERS: [&str; 17] = [
    "c0047022",
    "c0047038",
    "c0047021",
    "c0047039",
    "c0209029",
    "c02020c4",
    "80019002",
    "c0024107",
    "c004700c",
    "dts_e_processinputfailed",
    "dts_e_primeoutputfailed",
    "dts_e_thread",
    "dts_e_inducedtransformfailureonerror",
    "dts_w_maximumerrorcountreached",
    "errors during task validation",
    "one or more component failed validation",
    "failed validation and returned validation status",
];

/// Phrases of messages that report a failure without its cause.
const GENERIC_ERROR_MARKERS: [&str; 8] = [
    "the job failed",
    "all executions report",
    "see previous error",
    "see the log",
    "unspecified error",
    "unknown error",
    "exception has been thrown by the target of an invocation",
    "the process exit code was",
];
/// A message that consists of these words and of masked values names no cause.
const GENERIC_ERROR_WORDS: &str = "a an the has was with error errors occurred failed failure step job task package load \
    process execution exit code executed as user returned status exception no message id file";

static MASK_PATTERNS: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    [
        (r"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}", "<id>"),
        (
            r#"([A-Za-z]:\\|\\\\|\B/)[^\s"']+|(?i)[\w.-]+\.(csv|txt|tsv|dat|xml|json|xlsx?|zip|gz|parquet|bak|trn)\b"#,
            "<file>",
        ),
        (r"0x[0-9A-Fa-f]+|\d+([.,:/-]\d+)*", "#"),
        (r"\s+", " "),
    ]
    .map(|(pattern, mask)| (Regex::new(pattern).expect("each pattern in MASK_PATTERNS is a valid regex"), mask))
});

/// Returns the prefix of `message` with GUIDs, file names and numbers masked.
pub fn mask_message(message: &str) -> String {
    let prefix: String = message.trim().chars().take(MAX_PREFIX_LENGTH).collect();
    MASK_PATTERNS.iter().fold(prefix, |text, (pattern, mask)| pattern.replace_all(&text, *mask).into_owned())
}

/// Returns the error numbers in the prefix of `message`, such as 1205 in `Error 1205`, which `mask_message` hides.
pub fn list_error_numbers(message: &str) -> Vec<String> {
    static ERROR_NUMBER_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)\b(?:error|msg|code|hresult)[ :=#]{1,3}(0x[0-9a-f]+|-?[0-9]+)(?:[^0-9/-]|$)")
            .expect("the pattern is a valid regex")
    });
    let prefix: String = message.trim().chars().take(MAX_PREFIX_LENGTH).collect();
    ERROR_NUMBER_PATTERN.captures_iter(&prefix).map(|captures| captures[1].to_lowercase()).collect()
}

pub fn is_secondary_error(message: &str, code: &str) -> bool {
    // SSIS logs a code either as a negative integer or in hexadecimal.
    let code = code.parse::<i32>().map_or_else(|_| code.to_lowercase(), |number| format!("{number:08x}"));
    let prefix = message.chars().take(MAX_PREFIX_LENGTH / 2).collect::<String>().to_lowercase();
    SECONDARY_ERROR_MARKERS.iter().any(|marker| code.ends_with(marker) || marker.len() > 8 && prefix.contains(marker))
        || prefix.trim() == "the statement has been terminated."
}

/// Returns true if `masked_message` would be the same for unrelated failures.
pub fn is_generic_message(masked_message: &str) -> bool {
    let text = masked_message.to_lowercase();
    // Agent prefixes the account, and appends the step's outcome, to every message.
    let text =
        text.strip_prefix("executed as user: ").and_then(|rest| rest.split_once(". ")).map_or(&*text, |(_, rest)| rest);
    let mut words = text.split(|character: char| !character.is_alphabetic()).filter(|word| !word.is_empty());
    GENERIC_ERROR_MARKERS.iter().any(|marker| text.contains(marker))
        || words.all(|word| GENERIC_ERROR_WORDS.split_whitespace().any(|generic_word| generic_word == word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_without_a_cause_is_generic() {
        let is_generic = |message| is_generic_message(&mask_message(message));
        assert!(is_generic(r"Executed as user: NT SERVICE\SQLAGENT. Process Exit Code 1.  The step failed."));
        assert!(is_generic("The job failed.  The Job was invoked by Schedule 9 (Nightly)."));
        assert!(is_generic("Package execution failed."));
        assert!(!is_generic(r"Executed as user: EDW\etl. Login failed for user 'svc'. The step failed."));
    }

    #[test]
    fn mask_message_replaces_variable_parts() {
        let equivalent_messages = [
            r#"Row 18,204 of "\\feeds01\in\px_2027-01-02.csv" failed in {3F2504E0-4F89-11D3-9A0C-0305E82C3301} at 03:10:07."#,
            "Row 7 of \"prices-eu.CSV\"  failed in {00000001-abcd-4000-8000-000000000000}\r\nat 4:00.",
        ];
        assert_eq!(equivalent_messages.map(mask_message), ["Row # of \"<file>\" failed in {<id>} at #."; 2]);
        assert_ne!(mask_message("Invalid column dbo.Price"), mask_message("Invalid column dbo.Yield"));
    }

    #[test]
    fn error_numbers_exclude_dates_and_counts() {
        let message =
            "Error: 2027-01-02 03:10:07 Code: 0xC0202009. Row 17: Msg 824, operating system error 112(disk full)";
        assert_eq!(list_error_numbers(message), ["0xc0202009", "824", "112"]);
    }

    #[test]
    fn secondary_error_is_detected_by_code_or_message() {
        assert!(
            is_secondary_error("", "0xC0047038")
                && is_secondary_error("", "-1073450952")
                && is_secondary_error("SSIS Error Code DTS_E_PROCESSINPUTFAILED. The…", "")
        );
        assert!(!is_secondary_error("SSIS Error Code DTS_E_OLEDBERROR. Violation of PRIMARY KEY", "0xC0202009"));
    }
}
