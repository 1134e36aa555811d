//! One request takes a lock, and a later one, served by another host, releases it.

use std::time::Duration;

use redlatch::{Client, ErrorKind, Owner, Result, Ticket};
use testkit::Server;

/// Nothing renews a ticket, so the lease is the time that the user has to finish.
const TIME_TO_EDIT: Duration = Duration::from_secs(15 * 60);

/// Gives a ticket for the user's session, or `None` if someone else is editing.
async fn begin_edit(locks: &Client, page: &str, request_id: &str) -> Result<Option<String>> {
    let lock =
        locks.mutex(page).with_fixed_lease(TIME_TO_EDIT).with_owner(&Owner::named(request_id));
    match lock.try_lock().await? {
        Some(guard) => Ok(Some(guard.detach().await?.to_string())),
        None => Ok(None),
    }
}

async fn save(locks: &Client, ticket: &str) -> Result<()> {
    let guard = locks.resume(&ticket.parse::<Ticket>()?).await?;
    println!("saving under fence {}", guard.fence());
    guard.unlock().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::start();
    let first_host = Client::connect(server.url()).await?;
    let second_host = Client::connect(server.url()).await?;

    let ticket = begin_edit(&first_host, "page:7", "request-1").await?.expect("the page is free");
    drop(first_host);
    assert_eq!(begin_edit(&second_host, "page:7", "request-2").await?, None);
    println!("a second editor is turned away");

    save(&second_host, &ticket).await?;
    assert!(!second_host.mutex("page:7").is_locked().await?);

    let repeated = save(&second_host, &ticket).await.unwrap_err();
    println!("saving again fails: {repeated}");
    assert_eq!(repeated.kind(), ErrorKind::Lost);
    Ok(())
}
