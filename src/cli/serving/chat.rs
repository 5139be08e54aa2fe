use super::selection::Sought;
use crate::base::home::Home;
use crate::serve::chat::{Chat, Server};
use crate::serve::find;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Instructions that open the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Ask the model to think before it answers
    #[arg(long)]
    think: bool,
    #[command(flatten)]
    server: Sought,
}

pub fn run(Args { system, think, server }: Args) -> Result<()> {
    let (_, profile, url) = server.settle()?;
    let server = Server::greet(find::one(&Home::from_env()?, &profile, url)?.client, profile.model_id())?;
    Chat { server, system, think }.run()
}
