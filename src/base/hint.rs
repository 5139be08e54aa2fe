//! Errors that carry their remedy apart from their cause.

/// What the user should try next. It is printed on a `hint:` line under the error.
#[derive(Debug, derive_more::Display)]
#[display("{error}")]
struct Hinted {
    error: anyhow::Error,
    hint: String,
}

impl std::error::Error for Hinted {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

/// An error with its remedy.
pub fn hinted(error: impl Into<anyhow::Error>, hint: impl Into<String>) -> anyhow::Error {
    let (error, hint) = (error.into(), hint.into());
    anyhow::Error::new(Hinted { error, hint })
}

pub trait Hint<T> {
    /// Attaches a remedy to the error, if there is one.
    fn hint(self, hint: impl Into<String>) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> Hint<T> for Result<T, E> {
    fn hint(self, hint: impl Into<String>) -> anyhow::Result<T> {
        self.map_err(|error| hinted(error, hint))
    }
}

/// Every remedy attached to `error`, innermost first.
pub fn hints(error: &anyhow::Error) -> Vec<&str> {
    let Some(outer) = error.chain().find_map(|link| link.downcast_ref::<Hinted>()) else {
        return Vec::new();
    };
    let mut found = hints(&outer.error);
    found.push(&outer.hint);
    found
}

/// The error as the user sees it.
pub fn render(error: &anyhow::Error) -> String {
    hints(error).iter().fold(format!("error: {error:#}"), |text, hint| text + "\nhint: " + hint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::{Context, anyhow};

    #[test]
    fn causes_and_hints_survive_further_context() {
        let error = Err::<(), _>(anyhow!("disk full"))
            .context("writing a")
            .hint("free some space")
            .context("fetching")
            .hint("or pass --dir")
            .unwrap_err();
        assert_eq!(render(&error), "error: fetching: writing a: disk full\nhint: free some space\nhint: or pass --dir");
    }
}
