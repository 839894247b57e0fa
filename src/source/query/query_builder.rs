//! Builds the queries for steps and errors, and the SQL fragments that all roles share.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

use crate::db::{Dialect, Query, TimeGranularity, TimeRange};
use crate::domain::InternedString;
use crate::source::poll_context::LockMode;
use crate::source::schema::{ColumnType, MAX_MESSAGE_LENGTH, MappedRole, RUN_ENDED_COLUMN};

/// The timestamp of a row that has no time. A range that starts here selects NULL and the sentinel dates.
pub const UNDATED_TIMESTAMP: NaiveDateTime = NaiveDateTime::MIN;
/// The minimum value of SQL Server's `datetime`.
pub const MIN_SQL_DATETIME: NaiveDateTime =
    NaiveDate::from_ymd_opt(1753, 1, 1).expect("a valid date").and_time(NaiveTime::MIN);

pub const HISTORY_PAGE_SIZE: usize = 1_000;
pub const IS_SUCCESSFUL_SQL: &str = "s.[state] IN ('succeeded', 'ended')";
/// An extra GROUP BY key that makes each row without a run id a separate run.
pub const NULL_RUN_GROUP_KEY_SQL: &str = "CASE WHEN s.[run] IS NULL THEN s.[started] END";
/// CHECKSUM is linear, so without squaring, the same edit to two rows could cancel out.
const CHECKSUM_SUM_SQL: &str = "SUM((d.[row_checksum] * d.[row_checksum]) % 2147483647)";

/// Builds the queries of one role for one poll. Each query wraps the preset's SELECT with the alias `s`.
pub struct QueryBuilder<'a> {
    pub(in crate::source) role: &'a MappedRole,
    pub(in crate::source) dialect: Dialect,
    pub(in crate::source) from_clause: String,
    pub(in crate::source) time_column: &'static str,
    lock_mode: LockMode,
}

impl<'a> QueryBuilder<'a> {
    pub fn new(role: &'a MappedRole, lock_mode: LockMode) -> Self {
        let time_column = role.get_columns().time_column;
        Self { role, dialect: role.dialect, from_clause: role.build_from_clause(lock_mode), time_column, lock_mode }
    }

    pub(crate) fn build_select_list(&self) -> String {
        self.build_cast_list(None)
    }

    fn build_cast_list(&self, number_type: Option<&str>) -> String {
        let build_column_sql = |(name, column_type): &(&str, ColumnType)| {
            let column_sql = format!("s.[{name}]");
            match column_type {
                ColumnType::LongText => self.dialect.build_truncated_text(&column_sql, MAX_MESSAGE_LENGTH),
                ColumnType::Count if !self.role.has_text_counts => self.dialect.build_cast(&column_sql, "bigint"),
                ColumnType::Text | ColumnType::Count => self.dialect.build_cast(&column_sql, "nvarchar(4000)"),
                ColumnType::Number if let Some(sql_type) = number_type => {
                    self.dialect.build_cast(&column_sql, sql_type)
                }
                ColumnType::Number | ColumnType::Time => column_sql,
            }
        };
        self.role.get_columns().definitions.iter().map(build_column_sql).collect::<Vec<_>>().join(", ")
    }

    /// Returns the time expression that is compared with range bounds: in UTC if the column has an offset.
    pub(crate) fn build_timestamp_sql(&self) -> String {
        if self.role.has_time_offset {
            format!("SWITCHOFFSET({}, '+00:00')", self.time_column)
        } else {
            self.time_column.into()
        }
    }

    /// Builds a query for the role's columns. `build_clauses` returns the SQL that follows the FROM clause.
    pub(crate) fn build_rows_query(&self, row_limit: usize, build_clauses: impl Fn(&mut Query) -> String) -> Query {
        Query::build_with_parameters(|query| self.build_rows_sql(row_limit, &build_clauses(query)))
    }

    pub(crate) fn build_rows_sql(&self, row_limit: usize, clauses: &str) -> String {
        let select_sql = format!("{} FROM {}{clauses}", self.build_select_list(), self.from_clause);
        self.dialect.build_limited_select(row_limit, &select_sql)
    }

    /// Returns the clause that sorts the newest row first. Empty if the role has no time column.
    pub(super) fn build_order_clause(&self) -> String {
        if self.time_column.is_empty() { String::new() } else { format!(" ORDER BY {} DESC", self.time_column) }
    }

    pub(crate) fn build_range_filter(&self, ranges: &[TimeRange], query: &mut Query) -> String {
        let (undated_ranges, dated_ranges): (Vec<TimeRange>, Vec<TimeRange>) =
            ranges.iter().partition(|range| range.start == UNDATED_TIMESTAMP);
        let undated_filter =
            (!undated_ranges.is_empty()).then(|| self.dialect.build_undated_predicate(self.time_column));
        let dated_filter = dated_ranges.first().map(|first_range| {
            let range_filter = self.dialect.build_range_predicate(self.time_column, &dated_ranges, query);
            if !self.role.has_run_end || first_range.start == MIN_SQL_DATETIME {
                return range_filter;
            }
            // A run's last rows are written shortly after its end time.
            let min_run_end = self.dialect.bind_time_bound(first_range.start - TimeDelta::hours(1), query);
            format!("({range_filter} AND (s.[{RUN_ENDED_COLUMN}] IS NULL OR s.[{RUN_ENDED_COLUMN}] >= {min_run_end}))")
        });
        format!("({})", undated_filter.into_iter().chain(dated_filter).collect::<Vec<_>>().join(" OR "))
    }

    pub(crate) fn build_before_filter(&self, end_time: NaiveDateTime, query: &mut Query) -> String {
        self.build_range_filter(&[TimeRange { start: MIN_SQL_DATETIME, end: Some(end_time) }], query)
    }

    pub(crate) fn build_process_name_sql(&self) -> String {
        format!("COALESCE({}, '')", self.dialect.build_cast("s.[process]", "nvarchar(400)"))
    }

    /// Builds the filter for the rows of `process_name` in `range`.
    pub(crate) fn build_process_filter(&self, process_name: &str, range: TimeRange, query: &mut Query) -> String {
        let (name_expression, name_parameter) = (self.build_process_name_sql(), query.bind_parameter(process_name));
        let range_filter = self.build_range_filter(&[range], query);
        format!("LOWER(LTRIM(RTRIM({name_expression}))) = LOWER({name_parameter}) AND {range_filter}")
    }

    pub fn build_all_rows_query(&self, row_limit: usize) -> Query {
        self.build_rows_query(row_limit, |_| String::new())
    }

    /// Builds the query for the rows in `ranges`. Sorting is expensive, so set `is_newest_first` only if
    /// `row_limit` may be reached.
    pub fn build_range_rows_query(&self, ranges: &[TimeRange], row_limit: usize, is_newest_first: bool) -> Query {
        let order_clause = if is_newest_first { self.build_order_clause() } else { String::new() };
        self.build_rows_query(row_limit, |query| {
            format!(" WHERE {}{order_clause}", self.build_range_filter(ranges, query))
        })
    }

    /// Builds the query for the row count and checksum of each hour or minute in `ranges`.
    pub fn build_period_checksums_query(&self, ranges: &[TimeRange], granularity: TimeGranularity) -> Query {
        let group_expression = self.dialect.build_truncated_time(granularity, &self.build_timestamp_sql());
        Query::build_with_parameters(|query| {
            let filter = format!(" WHERE {}", self.build_range_filter(ranges, query));
            self.build_grouped_checksums_sql(&group_expression, &filter)
        })
    }

    pub(crate) fn build_grouped_checksums_sql(&self, group_expression: &str, filter: &str) -> String {
        let rows_sql = self.build_row_checksums_sql(&format!("{group_expression} AS [group_key], "), filter);
        format!("SELECT d.[group_key], COUNT(*), {CHECKSUM_SUM_SQL} FROM ({rows_sql}) AS d GROUP BY d.[group_key]")
    }

    fn build_row_checksums_sql(&self, extra_columns: &str, filter: &str) -> String {
        // SQL Server's CHECKSUM is equal for the decimals 3 and 30, so numbers are cast to text.
        let (from_clause, no_flatten_clause) = (&self.from_clause, self.dialect.get_no_flatten_clause());
        let select_list = self.build_cast_list(Some("nvarchar(100)"));
        format!(
            "SELECT {extra_columns}CAST(CHECKSUM({select_list}) AS bigint) AS [row_checksum] FROM {from_clause}{filter}{no_flatten_clause}"
        )
    }

    /// Builds the query for the newest errors before `end_time` whose run has no row in `steps_role`.
    pub fn build_orphan_errors_query(
        &self,
        steps_role: &MappedRole,
        end_time: NaiveDateTime,
        row_limit: usize,
    ) -> Query {
        let step_runs_sql = format!("SELECT DISTINCT s.[run] FROM {}", steps_role.build_from_clause(self.lock_mode));
        self.build_rows_query(row_limit, |query| {
let (before_filter, order_clause) = (self.build_before_filter(end_time, query), self.build_order_clause());
format!(" LEFT JOIN ({step_runs_sql}) AS k ON k.[run] = s.[run] WHERE k.[run] IS NULL AND {before_filter}{order_clause}")
})
    }

    /// Builds the query for the row count and earliest time of the page of rows before `end_time`.
    pub fn build_page_bounds_query(&self, process_name: &str, end_time: NaiveDateTime) -> Query {
        let Self { from_clause, time_column, dialect, .. } = self;
        let range = TimeRange { start: MIN_SQL_DATETIME, end: Some(end_time) };
        Query::build_with_parameters(|query| {
            let filter = self.build_process_filter(process_name, range, query);
            let select_sql = format!("{time_column} FROM {from_clause} WHERE {filter} ORDER BY {time_column} DESC");
            let page_sql = dialect.build_limited_select(HISTORY_PAGE_SIZE, &select_sql);
            format!("SELECT COUNT(*), MIN({time_column}) FROM ({page_sql}) AS s")
        })
    }

    /// Builds the query for the count and checksum of all rows.
    pub fn build_table_checksum_query(&self) -> Query {
        Query::new(format!("SELECT COUNT(*), {CHECKSUM_SUM_SQL} FROM ({}) AS d", self.build_row_checksums_sql("", "")))
    }

    pub fn build_process_rows_query(&self, process_name: &str, range: TimeRange, row_limit: usize) -> Query {
        self.build_rows_query(row_limit, |query| {
            format!(" WHERE {}{}", self.build_process_filter(process_name, range, query), self.build_order_clause())
        })
    }

    /// Builds the query for the rows before `end_time` that are within a day of an open row of their run.
    pub fn build_open_runs_query(&self, end_time: NaiveDateTime, row_limit: usize) -> Query {
        let Self { from_clause, time_column, dialect, .. } = self;
        let process_expression = self.build_process_name_sql();
        let run_expression = format!("COALESCE({}, '')", dialect.build_cast("s.[run]", "nvarchar(400)"));
        Query::build_with_parameters(|query| {
            let open_rows_sql = format!(
                "SELECT {process_expression} AS [process], {run_expression} AS [run], {time_column} AS [started] FROM {from_clause} WHERE s.[state] = 'running' AND {}",
                self.build_before_filter(end_time, query)
            );
            let proximity_filter = format!(
                "o.[process] = {process_expression} AND o.[run] = {run_expression} AND {}",
                dialect.build_adjacent_day_predicate(time_column, "o.[started]")
            );
            let filter = format!(
                "{} AND EXISTS (SELECT 1 FROM [open_rows] AS o WHERE {proximity_filter})",
                self.build_before_filter(end_time, query)
            );
            let rows_sql = self.build_rows_sql(row_limit, &format!(" WHERE {filter} ORDER BY {time_column} DESC"));
            format!("WITH [open_rows] AS {}({open_rows_sql}) {rows_sql}", dialect.get_materialized_hint())
        })
    }

    pub fn build_run_rows_query(
        &self,
        run_keys: &[InternedString],
        end_time: NaiveDateTime,
        row_limit: usize,
    ) -> Query {
        self.build_rows_query(row_limit, |query| {
            let key_predicate = self.dialect.build_key_predicate("s.[run]", run_keys.iter().map(|key| &**key), query);
            format!(" WHERE {key_predicate} AND {}", self.build_before_filter(end_time, query))
        })
    }
}
