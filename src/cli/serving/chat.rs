use super::selection::Sought;
use crate::base::home::Home;
use crate::serve::chat::{Chat, Server};
use crate::serve::find;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    chat: Chat,
    #[command(flatten)]
    server: Sought,
}

pub fn run(Args { chat, server }: Args) -> Result<()> {
    let (_, profile, url) = server.settle()?;
    chat.run(&Server::greet(find::one(&Home::from_env()?, &profile, url)?.client, profile.model_id())?)
}
