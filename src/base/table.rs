//! Rows as aligned columns, by the width that their text takes on a terminal.

use comfy_table::{CellAlignment, Table, presets::NOTHING};

/// Each column is two spaces from the next, and set flush right if `is_numeric` says so of its number.
pub fn render(rows: impl IntoIterator<Item = Vec<String>>, is_numeric: impl Fn(usize) -> bool) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell))));
    for (number, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if is_numeric(number) { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.lines().map(|line| line.trim_end().to_owned() + "\n").collect()
}

/// A server's words must not move the cursor.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn chinese_takes_two_cells_a_character() {
        let rows = [["房间", "1"], ["hall", "20"], ["a\nb", "300"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(super::render(rows, |column| column == 1), "房间    1\nhall   20\na b   300\n");
    }
}
