//! Making a client, looking at its locks and servers, and shutting it down.

use std::time::Duration;

use redlatch::{
    Client, ClientBuilder, Credentials, Error, ErrorKind, Holder, LockInfo, Mode, Owner, Result,
    ServerReport, Waiter,
};

use crate::{LONG, Name, Text, wait};

pub fn build(url: &str) -> Result<()> {
    let builder: ClientBuilder = Client::builder()
        .prefix(Name("lock:built:"))
        .lease(LONG)
        .turn(Duration::ZERO)
        .response_timeout(LONG)
        .outage_limit(LONG)
        .min_replicas(0_u32)
        .label(Text("api"))
        .lazy();
    let client: Client = wait(builder.connect(Text(url)))?;
    wait(wait(client.mutex("a").lock())?.unlock())?;

    let reports: Vec<ServerReport> = wait(client.diagnose())?;
    let [ServerReport { address, error, can_notify, eviction_policy, may_evict, replicas, .. }] =
        &reports[..]
    else {
        panic!("one server gives one report: {reports:?}");
    };
    let _: (&String, &Option<Error>, &Option<String>) = (address, error, eviction_policy);
    assert!(url.contains(address.as_str()) && error.is_none(), "{reports:?}");
    assert_eq!(reports[0].append_only, Some(false));
    assert_eq!(eviction_policy.as_deref(), Some("noeviction"));
    assert_eq!((*can_notify, *may_evict, *replicas), (true, false, Some(0_u32)));

    // These need other servers, so the futures are made and never run.
    fn connects(_: impl Future<Output = Result<Client>> + Send) {}
    let secured: ClientBuilder = ClientBuilder::default()
        .credentials(Credentials::new(Text("user"), Text("password")))
        .sentinel_credentials(Credentials::password(Text("password")))
        .credentials_provider(|| async { Err::<Credentials, _>("any Display") });
    #[cfg(feature = "tls")]
    let secured: ClientBuilder = secured
        .tls_ca("PEM")
        .tls_pin("PEM")
        .tls_server_name(Text("name"))
        .tls_identity(b"PEM", Vec::new());
    connects(secured.clone().connect_cluster([Text(url)]));
    connects(secured.clone().connect_sentinel([Text(url)], Text("primary")));
    connects(secured.connect_quorum([Text(url)]));

    let local: Client = Client::builder().in_process();
    assert!(wait(local.diagnose())?.is_empty());
    Ok(())
}

pub fn inspect(client: &Client) -> Result<()> {
    let guard = wait(client.with_owner(&Owner::named(Text("request"))).mutex("seen").lock())?;
    let LockInfo { name, mode, holders, waiters, .. } = wait(client.inspect(Name("seen")))?;
    let (name, holders, waiters): (Vec<u8>, Vec<Holder>, Vec<Waiter>) = (name, holders, waiters);
    assert_eq!((&name[..], mode, waiters.len()), (&b"seen"[..], Some(Mode::Write), 0));

    let Holder { label, request_id, lease_left, foreign, .. } = holders[0].clone();
    let (label, request_id): (Option<String>, Option<String>) = (label, request_id);
    assert!(label.is_some() && lease_left.is_some_and(|left: Duration| left <= LONG * 2));
    assert_eq!((request_id.as_deref(), foreign), (Some("request"), false));

    let listed: Vec<LockInfo> = wait(client.list())?;
    assert!(listed.iter().any(|lock| lock.name == name));
    let removed: Vec<Holder> = wait(client.force_unlock(Name("seen")))?;
    assert_eq!(removed.len(), 1);
    wait(guard.lost());
    assert_eq!(wait(guard.unlock()).unwrap_err().kind(), ErrorKind::Lost);
    Ok(())
}

const _: fn(Waiter) -> (String, Option<String>, Mode) =
    |Waiter { label, request_id, mode, .. }| (label, request_id, mode);

pub fn shut_down(client: &Client) -> Result<()> {
    assert_eq!(wait(client.mutex("").lock()).unwrap_err().kind(), ErrorKind::Invalid);
    let () = wait(client.shutdown())?;
    let error: Error = wait(client.mutex("late").lock()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Closed);
    Ok(())
}
