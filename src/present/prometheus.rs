//! The `status` output in the text format of Prometheus.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use strum::IntoEnumIterator;

use crate::assess::{Assessment, IncrementStatus, LoaderStatus};
use crate::domain::{Loader, LoaderState, Problem, ProblemKind, Severity, sanitize_line};

/// The labels of a sample, and its value. An unknown value has no sample in the output.
type GaugeSample = (Vec<(&'static str, String)>, Option<i64>);

/// The name of a gauge, its help text, and the function that returns its samples for one server.
type GaugeDefinition = (&'static str, &'static str, fn(&Assessment) -> Vec<GaugeSample>);

/// Replaces the metrics file if `status` fails, so that its previous values do not look current.
pub const PROMETHEUS_FAILURE_TEXT: &str = "# HELP etltop_evaluated 1 if every load could be evaluated.\n# TYPE etltop_evaluated gauge\netltop_evaluated 0\n# EOF\n";

const GAUGES: [GaugeDefinition; 13] = [
    ("evaluated", "1 if every load could be evaluated.", |assessment| {
        vec![(Vec::new(), Some(assessment.is_fully_evaluated().into()))]
    }),
    ("maintenance", "1 during a maintenance window.", |assessment| {
        vec![(Vec::new(), Some(assessment.find_active_maintenance().is_some().into()))]
    }),
    ("increment_lag_seconds", "Watermark lag of an incremental load.", |assessment| {
        let build_sample = |status: &IncrementStatus| {
            let labels = vec![("load", status.increment.name.clone()), ("id", status.increment.id.to_string())];
            (labels, status.get_lag().map(|lag| lag.num_seconds()))
        };
        assessment.increments.iter().map(build_sample).collect()
    }),
    ("source_up", "1 if the source was read in full.", |assessment| {
        let sources = assessment.snapshot.sources.iter();
        sources.map(|source| (vec![("source", source.name.clone())], Some(source.is_live().into()))).collect()
    }),
    ("problems", "Open problems that are neither muted nor acknowledged.", |assessment| {
        let build_sample = |(kind, severity)| {
            let problems =
                assessment.problems.iter().filter(|problem| (problem.kind, problem.severity) == (kind, severity));
            let problem_count = problems.filter(|problem| !problem.is_suppressed()).count() as i64;
            (
                build_kind_labels(kind, severity),
                (problem_count > 0 || assessment.snapshot.is_live()).then_some(problem_count),
            )
        };
        let list_series = |kind: ProblemKind| kind.list_severities().iter().map(move |severity| (kind, *severity));
        ProblemKind::iter().flat_map(list_series).map(build_sample).collect()
    }),
    ("problem", "An open problem: 1, or 0 while it is muted or acknowledged.", |assessment| {
        let build_sample = |problem: &Arc<Problem>| {
            let mut labels = build_kind_labels(problem.kind, problem.severity);
            labels.extend([("subject", problem.subject.clone()), ("id", problem.id.to_string())]);
            (labels, Some((!problem.is_suppressed()).into()))
        };
        assessment.problems.iter().map(build_sample).collect()
    }),
    ("loaders", "Loaders in each state.", |assessment| {
        let has_registry = assessment.snapshot.sources.iter().any(|source| source.data.registry.is_some());
        let count_loaders = |state| has_registry.then(|| assessment.count_loaders(state) as i64);
        LoaderState::iter().map(|state| (vec![("state", <&str>::from(state).into())], count_loaders(state))).collect()
    }),
    ("loader_last_load_timestamp_seconds", "Time of the loader's last load.", |assessment| {
        build_loader_samples(assessment, |status| Some(status.loader.last_load_at?.timestamp()))
    }),
    ("loader_deadline_timestamp_seconds", "Time at which the loader becomes, or became, overdue.", |assessment| {
        build_loader_samples(assessment, |status| Some(status.deadline?.timestamp()))
    }),
    ("loader_max_interval_seconds", "Max interval of the loader.", |assessment| {
        build_loader_samples(assessment, |status| Some(status.max_interval?.num_seconds()))
    }),
    ("runs_running", "Runs in progress.", |assessment| {
        vec![(Vec::new(), assessment.snapshot.is_live().then(|| assessment.list_active_runs().len() as i64))]
    }),
    ("watcher_alive", "1 if a watcher is alive.", |assessment| {
        vec![(Vec::new(), assessment.snapshot.has_read_any_source().then(|| assessment.has_live_watcher().into()))]
    }),
    ("watcher_last_round_timestamp_seconds", "Time of the last watcher cycle.", |assessment| {
        let watcher = assessment.snapshot.operational_state.watcher_status.find_latest_watcher(assessment.clock.now);
        vec![(Vec::new(), watcher.map(|watcher| watcher.last_cycle_at.timestamp()))]
    }),
];

fn build_kind_labels(kind: ProblemKind, severity: Severity) -> Vec<(&'static str, String)> {
    vec![("kind", <&str>::from(kind).into()), ("severity", severity.to_string())]
}

fn build_loader_samples(assessment: &Assessment, get_value: fn(&LoaderStatus) -> Option<i64>) -> Vec<GaugeSample> {
    // Loader names may repeat, so the `id` label makes each series unique.
    let build_labels = |loader: &Loader| vec![("loader", loader.name.clone()), ("id", loader.id.to_string())];
    assessment.loaders.iter().map(|status| (build_labels(&status.loader), get_value(status))).collect()
}

#[derive(Debug)]
struct GaugeFamily {
    name: &'static str,
    help_text: &'static str,
    samples: Vec<GaugeSample>,
}

impl Collector for GaugeFamily {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut encoder = encoder.encode_descriptor(self.name, self.help_text, None, MetricType::Gauge)?;
        self.samples.iter().try_for_each(|(labels, value)| {
            value.map_or(Ok(()), |value| encoder.encode_family(labels)?.encode_gauge(&value))
        })
    }
}

/// Writes `GAUGES` for node_exporter's textfile collector.
pub fn write_prometheus_metrics(writer: &mut dyn Write, assessments: &[Assessment]) -> io::Result<()> {
    let mut registry = Registry::with_prefix("etltop");
    for (name, help_text, collect_samples) in GAUGES {
        let mut samples = Vec::new();
        for assessment in assessments {
            for (labels, value) in collect_samples(assessment) {
                let labels = [("server", assessment.settings.name.clone())].into_iter().chain(labels);
                samples.push((
                    labels.map(|(label_name, label_value)| (label_name, sanitize_line(&label_value).into())).collect(),
                    value,
                ));
            }
        }
        registry.register_collector(Box::new(GaugeFamily { name, help_text, samples }));
    }
    let mut output = String::new();
    text::encode_registry(&mut output, &registry).map_err(io::Error::other)?;
    writer.write_all(output.as_bytes())
}
