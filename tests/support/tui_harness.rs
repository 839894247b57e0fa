//! Runs the console without a terminal and with a fixed clock, so that every frame is reproducible.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use etltop::assess::{Assessment, assess_snapshot};
use etltop::config::{CliOverrides, Config, Keymap, LaunchSpec, MailRoute, Settings};
use etltop::db::{self, Connection, Connector, Dialect, Query, Value};
use etltop::demo::DemoWarehouse;
use etltop::domain::{Clock, Time, measure_width};
use etltop::monitor::{ReadScope, read_snapshot_once};
use etltop::tui::App;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

/// Receives each query before execution, and may replace it or return an error.
pub type QueryInterceptor = Arc<dyn Fn(&Query) -> db::Result<Query> + Send + Sync>;

struct InterceptedConnection {
    inner_connection: Box<dyn Connection>,
    map_clock: Arc<dyn Fn(Clock) -> Clock + Send + Sync>,
    interceptor: QueryInterceptor,
}

impl Connection for InterceptedConnection {
    fn get_dialect(&self) -> Dialect {
        self.inner_connection.get_dialect()
    }

    fn read_clock(&mut self) -> db::Result<Clock> {
        self.inner_connection.read_clock().map(&*self.map_clock)
    }

    fn for_each_row(&mut self, query: &Query, visit_row: &mut dyn FnMut(&[Value])) -> db::Result<()> {
        self.inner_connection.for_each_row(&(self.interceptor)(query)?, visit_row)
    }

    fn fetch_rows_with_column_names(&mut self, query: &Query) -> db::Result<(Vec<String>, Vec<Vec<Value<'static>>>)> {
        self.inner_connection.fetch_rows_with_column_names(&(self.interceptor)(query)?)
    }

    fn update_single_row(&mut self, update_query: &Query) -> db::Result<i64> {
        self.inner_connection.update_single_row(&(self.interceptor)(update_query)?)
    }
}

/// Returns a connector whose connections use `get_current_time` as their clock and apply `interceptor`, if given.
pub fn build_test_connector(
    settings: &Settings,
    get_current_time: impl Fn() -> Time + Send + Sync + 'static,
    interceptor: Option<QueryInterceptor>,
) -> Connector {
    build_clock_connector(settings, move |clock| Clock { now: get_current_time(), ..clock }, interceptor)
}

/// Returns a connector whose connections pass each clock reading through `map_clock`.
pub fn build_clock_connector(
    settings: &Settings,
    map_clock: impl Fn(Clock) -> Clock + Send + Sync + 'static,
    interceptor: Option<QueryInterceptor>,
) -> Connector {
    let (inner_connector, map_clock) = (db::build_connector(&settings.address), Arc::new(map_clock));
    let interceptor = interceptor.unwrap_or_else(|| Arc::new(|query| Ok(query.clone())));
    Arc::new(move |purpose| {
        Ok(Box::new(InterceptedConnection {
            inner_connection: inner_connector(purpose)?,
            map_clock: map_clock.clone(),
            interceptor: interceptor.clone(),
        }))
    })
}

pub fn assess_at_time(settings: &Arc<Settings>, now: Time) -> Arc<Assessment> {
    Arc::new(assess_snapshot(
        read_snapshot_once(settings, &build_test_connector(settings, move || now, None), ReadScope::HistoryWindow),
        settings,
        now,
    ))
}

/// Returns the assessment of a demo warehouse with `loader_count` loaders at 03:12.
pub fn build_demo_assessment(loader_count: usize) -> Arc<Assessment> {
    let directory = tempfile::tempdir().unwrap();
    let clock = Clock { now: "2027-01-14T03:12:00Z".parse().unwrap(), zone: "Europe/London".parse().unwrap() };
    let warehouse = DemoWarehouse::create_database(directory.path(), loader_count, clock, Path::new("etltop")).unwrap();
    let mut settings =
        Settings::resolve_server(&Config::load_file(Some(&warehouse.config_path)).unwrap(), &CliOverrides::default())
            .unwrap();
    // Dialogs display the mail directory, so replace the random temporary path with a fixed path.
    settings.mail.as_mut().unwrap().route = MailRoute::Directory("mail".into());
    let arguments = vec!["{name}".to_string().try_into().unwrap()];
    settings.retrigger_rules[0].launch_spec = LaunchSpec::Command { program: "load-feed".into(), arguments };
    assess_at_time(&Arc::new(settings), clock.now)
}

pub struct TuiHarness {
    pub app: App,
    pub area: Rect,
    pub now: Instant,
}

impl TuiHarness {
    pub fn new(assessment: &Arc<Assessment>, width: u16, height: u16) -> Self {
        Self {
            app: App::new(vec![assessment.clone()], Keymap::load_keymap(None).unwrap()),
            area: Rect::new(0, 0, width, height),
            now: Instant::now(),
        }
    }

    /// Sends `keys` at simulated 1-second intervals, rendering a frame after each. `⏎` is Enter; `⎋` is Esc.
    pub fn press_keys(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let key_code = match key {
                '⏎' => KeyCode::Enter,
                '⎋' => KeyCode::Esc,
                '\t' => KeyCode::Tab,
                character => KeyCode::Char(character),
            };
            let key_event =
                if key == '⟳' { KeyEvent::new(KeyCode::Char('r'), KeyModifiers::CONTROL) } else { key_code.into() };
            self.app.handle_input(&Event::Key(key_event), self.now);
            self.render_frame();
            self.now += Duration::from_secs(1);
            self.app.handle_tick(self.now);
        }
        self
    }

    pub fn render_frame(&mut self) -> Buffer {
        let mut buffer = Buffer::empty(self.area);
        self.app.draw_app(&mut buffer);
        self.app.handle_frame_drawn(self.now);
        buffer
    }

    pub fn render_text(&mut self) -> String {
        format_buffer(&self.render_frame())
    }
}

pub fn format_buffer(buffer: &Buffer) -> String {
    let format_line = |cells: &[ratatui::buffer::Cell]| {
        let (mut line, mut column_index) = (String::new(), 0);
        while let Some(cell) = cells.get(column_index) {
            line.push_str(cell.symbol());
            column_index += measure_width(cell.symbol()).max(1);
        }
        line.trim_end().to_string()
    };
    buffer.content.chunks(usize::from(buffer.area.width).max(1)).map(format_line).collect::<Vec<_>>().join("\n")
}

/// Returns the RGB value of one of the 240 standard terminal colors (`color_index` 16 to 255).
pub fn convert_index_to_rgb(color_index: u8) -> [u8; 3] {
    let cube_index = color_index - 16;
    let compute_intensity = |level_index: u8| if level_index == 0 { 0 } else { 55 + 40 * level_index };
    if color_index >= 232 {
        [8 + 10 * (color_index - 232); 3]
    } else {
        [cube_index / 36, cube_index / 6 % 6, cube_index % 6].map(compute_intensity)
    }
}
