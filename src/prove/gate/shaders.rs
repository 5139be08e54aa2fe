//! A Vulkan build's shaders against the CPU functions, on the user's own card and driver.

use super::check::Check;
use crate::build::store::SHADER_CHECKS;
use crate::serve::private::Prepared;

/// The program leaves out the shaders of features that are switched off.
pub fn check(candidate: &Prepared, disable: Option<&str>) -> Check {
    match candidate.run_tool(SHADER_CHECKS, &["--quick".into()], disable) {
        Ok(tally) => Check::that("shaders", true, format!("against the CPU functions, {tally}")),
        Err(error) => Check::that("shaders", false, format!("{error:#}")),
    }
}
