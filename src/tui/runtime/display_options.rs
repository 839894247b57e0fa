//! Applies the theme and the ASCII fallback to a finished frame.

use ratatui::buffer::Buffer;

use crate::config::Theme;

/// Terminal capabilities and preferences. They are applied after rendering, so pages do not depend on them.
#[derive(Clone, Copy, Debug, Default)]
pub struct DisplayOptions {
    pub theme: Theme,
    pub is_ascii_only: bool,
    pub is_mouse_enabled: bool,
    pub is_bell_enabled: bool,
}

impl DisplayOptions {
    pub fn apply_to_buffer(self, buffer: &mut Buffer) {
        if self.theme != Theme::TERMINAL {
            let (default_colors, theme_colors) = (Theme::TERMINAL.list_colors(), self.theme.list_colors());
            for cell in &mut buffer.content {
                if let Some(color_index) = default_colors.iter().position(|color| *color == cell.fg) {
                    cell.fg = theme_colors[color_index];
                }
            }
        }
        for cell in buffer.content.iter_mut().filter(|cell| self.is_ascii_only && !cell.symbol().is_ascii()) {
            cell.set_char(to_ascii_glyph(cell.symbol()));
        }
    }
}

fn to_ascii_glyph(symbol: &str) -> char {
    match symbol.chars().next().unwrap_or(' ') {
        '╭' | '╮' | '╰' | '╯' | '├' | '✓' => '+',
        '└' => '`',
        '─' | '–' => '-',
        '│' | '▏' | '▕' => '|',
        '█'..='▎' | '▐' | '■' | '┃' => '#',
        '▒' => '%',
        '▁' | '▂' | '·' => '.',
        '▃' | '▄' | '○' => 'o',
        '▅'..='▇' => 'O',
        '×' | '✗' => 'x',
        '░' => '_',
        '†' => 'X',
        '◐' => '/',
        '●' => '*',
        '▶' | '▸' | '›' | '→' => '>',
        '‹' | '←' => '<',
        '↑' => '^',
        '↓' => 'v',
        '…' => '~',
        _ => '?',
    }
}
