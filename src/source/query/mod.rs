//! Construction and execution of queries, and decoding of their rows.

mod checksum;
mod decode;
mod diagnostic_queries;
mod faulty_row_index;
mod query_builder;
mod query_catalog;
mod row_fetcher;
mod time_range_set;

#[cfg(test)]
pub use checksum::Checksum;
pub use checksum::{ChecksumsByTime, INVALID_CHECKSUM};
pub use decode::{
    IdDeduplicator, MAX_CLOCK_SKEW, StepRow, UNNAMED_LABEL, decode_loader, decode_past_time, decode_text,
    decode_time_pair, decode_timestamp, hash_values, to_stored_name, with_column_name,
};
pub use query_builder::{
    HISTORY_PAGE_SIZE, IS_SUCCESSFUL_SQL, MIN_SQL_DATETIME, NULL_RUN_GROUP_KEY_SQL, QueryBuilder, UNDATED_TIMESTAMP,
};
pub use query_catalog::list_source_queries;
pub use row_fetcher::{CachedTable, FetchedSteps, RowFetcher, check_row_limit, fetch_checksums};
pub use time_range_set::TimeRangeSet;
