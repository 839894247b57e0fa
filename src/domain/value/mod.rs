//! Value types: identifiers, times, text and SQL names.

mod error_signature;
mod id;
mod interned_string;
mod lazy_cache;
mod redaction;
mod sql_name;
mod text;
mod time;
mod time_parsing;
mod time_zone_inference;
mod weekdays;

pub use error_signature::{is_generic_message, is_secondary_error, list_error_numbers, mask_message};
pub use id::{Id, IdMap, generate_unique_id};
pub use interned_string::{InternedString, StringInterner};
pub use lazy_cache::LazyCache;
pub use redaction::{REDACTION_MASK, redact_secrets};
pub use sql_name::split_sql_name;
pub use text::{
    compare_names, contains_all_terms, find_closest_match, format_count, format_list, format_number, format_suggestion,
    measure_width, sanitize_line, sanitize_text, truncate_text, truncate_to_bytes,
};
pub use time::{Clock, Time, Zone, floor_time};
pub use time_parsing::{parse_duration, parse_iso_time};
pub use time_zone_inference::OffsetHistory;
pub use weekdays::{TimeOfDayRange, Weekdays, parse_time_of_day};
