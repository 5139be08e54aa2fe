//! The program `ambient-grammar`, which the server runs for each demand that it has not seen before.

fn main() -> anyhow::Result<()> {
    ambient_constrain::run_as_child()
}
