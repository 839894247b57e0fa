//! Builds the SQL fragments that differ between T-SQL and SQLite.

use std::collections::BTreeMap;

use chrono::{NaiveDateTime, NaiveTime};

use super::value::{Query, Value};
use crate::domain::split_sql_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    TSql,
    Sqlite,
}

/// Wall-clock times from `start` up to `end` (exclusive). Both are on a minute boundary, which every SQL time
/// type represents exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeRange {
    pub start: NaiveDateTime,
    pub end: Option<NaiveDateTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeGranularity {
    Hour,
    Minute,
}

/// Quotes `name` in brackets. Only T-SQL supports the `]]` escape, so SQLite rejects a name that contains `]`.
pub fn quote_identifier(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

/// Quotes and joins `parts`: `[schema].[table]`.
pub fn quote_qualified_name(parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    parts.into_iter().map(|part| quote_identifier(part.as_ref())).collect::<Vec<_>>().join(".")
}

impl Dialect {
    /// Quotes `text` from the config as a string literal, for the positions that accept no parameter.
    pub fn quote_literal(self, text: &str) -> String {
        format!("{}'{}'", if self == Self::TSql { "N" } else { "" }, text.replace('\'', "''"))
    }

    /// Builds a case-insensitive match of `expression` against `pattern`, with the wildcards `*`, `%` and `?`.
    pub fn build_like_predicate(self, expression: &str, pattern: &str) -> String {
        if !pattern.contains(['*', '%', '?']) {
            return format!("LOWER({expression}) = {}", self.quote_literal(&pattern.to_lowercase()));
        }
        // Babelfish cannot evaluate every LIKE pattern in a case-insensitive collation.
        let collation = if self == Self::TSql { " COLLATE Latin1_General_BIN2" } else { "" };
        let escaped_pattern = pattern.to_lowercase().replace('!', "!!").replace('_', "!_").replace('[', "![");
        let pattern_literal = self.quote_literal(&escaped_pattern.replace('*', "%").replace('?', "_"));
        format!("LOWER({expression}){collation} LIKE {pattern_literal} ESCAPE '!'")
    }

    /// Builds a query for database, schema, table and column of `tables` (lower-case names, keyed by database).
    /// Another database yields no rows if the login cannot access it or cannot read its tables.
    pub fn build_columns_query(self, tables: &BTreeMap<Option<String>, Vec<String>>) -> Query {
        let format_name_list = |table_names: &mut dyn Iterator<Item = &String>| {
            table_names.map(|name| self.quote_literal(name)).collect::<Vec<_>>().join(", ")
        };
        if self == Self::Sqlite {
            return Query::new(format!(
                "SELECT NULL, NULL, t.name, c.name FROM sqlite_schema AS t, pragma_table_xinfo(t.name) AS c \
                 WHERE t.type IN ('table', 'view') AND lower(t.name) IN ({})",
                format_name_list(&mut tables.values().flatten())
            ));
        }
        let build_lookup_sql = |(database, table_names): (&Option<String>, &Vec<String>)| {
            let select_body = format!(
                "TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME FROM INFORMATION_SCHEMA.COLUMNS WHERE LOWER(TABLE_NAME) IN ({})",
                format_name_list(&mut table_names.iter())
            );
            let Some(database) = database else { return format!("SELECT NULL, {select_body};") };
            let (quoted_database, database_literal) = (quote_identifier(database), self.quote_literal(database));
            let dynamic_sql = self.quote_literal(&format!(
                "USE {quoted_database}; SELECT {database_literal}, {select_body} AND HAS_PERMS_BY_NAME(QUOTENAME(TABLE_SCHEMA) + '.' + QUOTENAME(TABLE_NAME), 'OBJECT', 'SELECT') = 1"
            ));
            format!(
                "IF HAS_DBACCESS({database_literal}) = 1 BEGIN TRY EXEC ({dynamic_sql}); END TRY BEGIN CATCH SELECT NULL WHERE 1 = 0; END CATCH;"
            )
        };
        Query::new(tables.iter().map(build_lookup_sql).collect::<Vec<_>>().join("\n"))
    }

    /// Builds a query for schema, table, column and type of every table that is visible to the login.
    pub fn build_all_columns_query(self) -> Query {
        Query::new(match self {
            Self::TSql => {
                "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE FROM INFORMATION_SCHEMA.COLUMNS ORDER BY TABLE_SCHEMA, TABLE_NAME, ORDINAL_POSITION"
            }
            Self::Sqlite => {
                "SELECT NULL, t.name, c.name, c.type FROM sqlite_schema AS t, pragma_table_xinfo(t.name) AS c WHERE t.type = 'table' ORDER BY t.name, c.cid"
            }
        })
    }

    /// Builds a query that returns 0 if `table` is a base table and none of its indexes starts with `column`.
    /// `table` and `column` must be quoted.
    pub fn build_index_count_query(self, table: &str, column: &str) -> Query {
        let get_unqualified_name = |name| split_sql_name(name).pop().unwrap_or_default();
        Query::build_with_parameters(|query| match self {
            Self::TSql => {
                let table_placeholder = query.bind_parameter(table);
                let column_placeholder = query.bind_parameter(get_unqualified_name(column).as_str());
                format!(
                    "SELECT COUNT(*) + CASE WHEN OBJECT_ID({table_placeholder}, 'U') IS NULL THEN 1 ELSE 0 END FROM sys.index_columns AS i \
                     JOIN sys.columns AS c ON c.object_id = i.object_id AND c.column_id = i.column_id \
                     WHERE i.object_id = OBJECT_ID({table_placeholder}) AND i.key_ordinal = 1 AND LOWER(c.name) = LOWER({column_placeholder})"
                )
            }
            Self::Sqlite => {
                let [table_placeholder, column_placeholder] =
                    [table, column].map(|name| query.bind_parameter(get_unqualified_name(name).as_str()));
                format!(
                    "SELECT COUNT(*) + (SELECT COUNT(*) FROM sqlite_schema WHERE name = {table_placeholder} AND type = 'view') \
                     FROM pragma_index_list({table_placeholder}) AS i, pragma_index_info(i.name) AS c WHERE c.seqno = 0 AND c.name = {column_placeholder}"
                )
            }
        })
    }

    /// Casts `expression` in T-SQL: the driver cannot decode varchar in some code pages, and CHECKSUM rejects an
    /// untyped NULL. SQLite needs no cast, and a cast would convert an invalid value to 0.
    pub fn build_cast(self, expression: &str, sql_type: &str) -> String {
        match self {
            Self::TSql => format!("CAST({expression} AS {sql_type})"),
            Self::Sqlite => expression.into(),
        }
    }

    pub fn build_limited_select(self, max_row_count: usize, select_body: &str) -> String {
        match self {
            Self::TSql => format!("SELECT TOP ({max_row_count}) {select_body}"),
            Self::Sqlite => format!("SELECT {select_body} LIMIT {max_row_count}"),
        }
    }

    /// Returns the table hint that skips locked rows. It is empty for SQLite, which locks only entire files.
    pub fn get_skip_locked_hint(self) -> &'static str {
        if self == Self::TSql { " WITH (READPAST, READCOMMITTEDLOCK)" } else { "" }
    }

    /// Returns the keyword that precedes the body of a CTE, which SQLite would otherwise evaluate for each row.
    pub fn get_materialized_hint(self) -> &'static str {
        if self == Self::TSql { "" } else { "MATERIALIZED " }
    }

    /// Builds the definition of the CTE `name` with `columns`, from `rows` such as `(@P1, @P2)`.
    pub fn build_values_cte(self, name: &str, columns: &str, rows: &[String]) -> String {
        match self {
            Self::TSql => format!("{name} AS (SELECT * FROM (VALUES {}) AS v ({columns}))", rows.join(", ")),
            Self::Sqlite => format!("{name} ({columns}) AS MATERIALIZED (VALUES {})", rows.join(", ")),
        }
    }

    /// Returns the clause that ends a subquery, so that SQLite evaluates each of its columns only once.
    pub fn get_no_flatten_clause(self) -> &'static str {
        if self == Self::TSql { "" } else { " LIMIT -1" }
    }

    /// Builds `column` as text truncated to `granularity`, such as `2027-01-02 03:04` or `2027-01-02T03:04`.
    pub fn build_truncated_time(self, granularity: TimeGranularity, column: &str) -> String {
        let prefix_length = if granularity == TimeGranularity::Hour { 13 } else { 16 };
        match self {
            Self::TSql => format!("CONVERT(varchar({prefix_length}), CAST({column} AS datetime2), 121)"),
            Self::Sqlite => format!("substr({column}, 1, {prefix_length})"),
        }
    }

    /// Builds an expression that truncates `expression` to `max_length` characters on the server.
    pub fn build_truncated_text(self, expression: &str, max_length: usize) -> String {
        format!("SUBSTRING({}, 1, {max_length})", self.build_cast(expression, "nvarchar(max)"))
    }

    pub fn build_date_expression(self, column: &str) -> String {
        match self {
            Self::TSql => format!("CAST({column} AS date)"),
            Self::Sqlite => format!("substr({column}, 1, 10)"),
        }
    }

    /// Builds a predicate that is true if `left_date_sql` and `right_date_sql` differ by at most one day.
    /// DATEADD would overflow on the sentinel date 1753-01-01.
    pub fn build_adjacent_day_predicate(self, left_date_sql: &str, right_date_sql: &str) -> String {
        match self {
            Self::TSql => format!("ABS(DATEDIFF(day, {left_date_sql}, {right_date_sql})) <= 1"),
            Self::Sqlite => format!("abs(julianday(date({left_date_sql})) - julianday(date({right_date_sql}))) <= 1"),
        }
    }

    /// Builds the duration in seconds from `start_sql` to `end_sql`. It is NULL if the duration exceeds one week,
    /// because DATEDIFF overflows on a sentinel date.
    pub fn build_duration_expression(self, start_sql: &str, end_sql: &str) -> String {
        match self {
            Self::TSql => format!(
                "CASE WHEN DATEDIFF(day, {start_sql}, {end_sql}) BETWEEN 0 AND 7 THEN CAST(DATEDIFF(second, {start_sql}, {end_sql}) AS float) END"
            ),
            Self::Sqlite => format!(
                "CASE WHEN julianday({end_sql}) - julianday({start_sql}) BETWEEN 0 AND 7 THEN (julianday({end_sql}) - julianday({start_sql})) * 86400 END"
            ),
        }
    }

    /// Builds `column < bound_sql` for a read of most of a table, where a scan is faster than an index.
    /// In SQLite, the predicate may also match some later rows.
    pub fn build_upper_bound_predicate(self, column: &str, bound_sql: &str) -> String {
        match self {
            Self::TSql => format!("{column} < {bound_sql}"),
            Self::Sqlite => format!("+{column} < replace({bound_sql}, ' ', 'T')"),
        }
    }

    /// Builds `column < bound_sql` exactly, in a form that uses no index.
    pub fn build_before_predicate(self, column: &str, bound_sql: &str) -> String {
        match self {
            Self::TSql => format!("{column} < {bound_sql}"),
            Self::Sqlite => format!("replace({column}, 'T', ' ') < {bound_sql}"),
        }
    }

    /// Builds a predicate that is true if `column` is NULL, or a minimum or maximum date that stands for NULL.
    pub fn build_undated_predicate(self, column: &str) -> String {
        // An uncast literal would be converted to the type of the column, and overflow a `smalldatetime`.
        format!(
            "{column} IS NULL OR {column} < '1901-01-01' OR {column} >= {}",
            self.build_cast("'9999-01-01'", "datetime")
        )
    }

    /// Builds a predicate that is true if `column` is text that does not sort as a time, and so is in no reliable range.
    /// Returns `None` for T-SQL, whose times have a type.
    pub fn build_malformed_time_predicate(self, column: &str) -> Option<String> {
        (self == Self::Sqlite)
            .then(|| format!("{column} >= '1901-01-01' AND {column} < '9999-01-01' AND julianday({column}) IS NULL"))
    }

    /// Binds `time` to `query`. The parameter is converted, never the column, so that an index can be used.
    pub fn bind_time_bound(self, time: NaiveDateTime, query: &mut Query) -> String {
        match self {
            Self::TSql => format!("CAST({} AS datetime)", query.bind_parameter(Value::LocalTime(time))),
            // Uses the shortest form, which sorts before every other representation of the same time.
            Self::Sqlite if time.time() == NaiveTime::MIN => query.bind_parameter(time.date().to_string().as_str()),
            Self::Sqlite => query.bind_parameter(time.format("%Y-%m-%d %H:%M").to_string().as_str()),
        }
    }

    /// Builds a predicate that is true if `column` is in one of the sorted `ranges`.
    pub fn build_range_predicate(self, column: &str, ranges: &[TimeRange], query: &mut Query) -> String {
        let predicates: Vec<_> =
            ranges.iter().map(|range| self.build_single_range_predicate(column, range, query)).collect();
        let combined_predicate = format!("({})", predicates.join(" OR "));
        let (Self::Sqlite, Some(first_range)) = (self, ranges.first()) else { return combined_predicate };
        // The lower bound rejects most rows of a table scan. The unary `+` prevents SQLite from using the index for it.
        format!("(+{column} >= {} AND {combined_predicate})", self.bind_time_bound(first_range.start, query))
    }

    fn build_single_range_predicate(self, column: &str, range: &TimeRange, query: &mut Query) -> String {
        let start = self.bind_time_bound(range.start, query);
        let end = range.end.map(|end_time| self.bind_time_bound(end_time, query));
        let format_bounds = |column: &str, start: &str, end: Option<&str>| match end {
            Some(end) => format!("{column} >= {start} AND {column} < {end}"),
            None => format!("{column} >= {start}"),
        };
        let direct_predicate = format_bounds(column, &start, end.as_deref());
        if self == Self::TSql {
            return format!("({direct_predicate})");
        }
        // SQLite times are text with a space or `T` separator. Within a day, every `T` sorts after every space.
        let replace_separator = |bound_sql: &str| format!("replace({bound_sql}, ' ', 'T')");
        let end_with_t_separator = end.as_deref().map(replace_separator);
        if range.end.is_some_and(|end_time| end_time.date() == range.start.date())
            && range.start.time() != NaiveTime::MIN
        {
            let t_separator_predicate =
                format_bounds(column, &replace_separator(&start), end_with_t_separator.as_deref());
            return format!("({direct_predicate}) OR ({t_separator_predicate})");
        }
        // With two ranges, SQLite would keep every row of the first range in memory.
        let exact_predicate = format_bounds(&format!("replace({column}, 'T', ' ')"), &start, end.as_deref());
        format!("({} AND {exact_predicate})", format_bounds(column, &start, end_with_t_separator.as_deref()))
    }
}
