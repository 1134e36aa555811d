//! The kit does what the tests that use it assume.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use testkit::redis::{self, Connection, RedisResult};
use testkit::{Cluster, Direction, Process, Proxy, Sentinels, Server, child_role, eventually};

const SILENCE: Duration = Duration::from_millis(100);

fn connect(proxy: &Proxy) -> Connection {
    redis::Client::open(proxy.url()).unwrap().get_connection().unwrap()
}

fn incr(connection: &mut Connection) -> RedisResult<u64> {
    redis::cmd("INCR").arg("n").query(connection)
}

fn assert_unanswered(connection: &mut Connection) {
    connection.set_read_timeout(Some(SILENCE)).unwrap();
    assert!(incr(connection).unwrap_err().is_timeout());
}

fn count(server: &Server) -> u64 {
    server.cmd::<Option<u64>>(&["GET", "n"]).unwrap_or(0)
}

#[test]
fn a_server_outlives_its_thread_freezes_and_restarts_empty() {
    let start = || Server::builder().password("secret").unix_socket().start();
    let server = std::thread::spawn(start).join().unwrap();
    let mut connection = server.connection().unwrap();
    server.freeze();
    assert_unanswered(&mut connection);
    server.thaw();
    eventually("the request runs", || server.keys_but_grace() == ["n"]);
    assert_eq!(server.calls("INCR"), 1);
    assert!(server.cpu() > Duration::ZERO);
    assert!(server.socket_path().exists());
    server.restart();
    assert!(server.keys().is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_dies_with_its_parent() {
    if child_role().is_some() {
        let server = Server::start();
        println!("port {}\ndir {}", server.port(), server.dir().display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let parent = Process::rerun_test("a_server_dies_with_its_parent", "parent");
    let address = format!("127.0.0.1:{}", parent.expect_line("port"));
    let dir = parent.expect_line("dir");
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(testkit::WAIT_LIMIT)).unwrap();
    parent.kill();
    let end = std::io::Read::read(&mut stream, &mut [0]).map_err(|error| error.kind());
    assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)));
    std::fs::remove_dir_all(dir).unwrap();
}

#[test]
fn the_proxy_delays_precisely_and_counts() {
    let server = Server::builder().proxied().start();
    let mut connection = connect(server.proxy());
    server.proxy().delay(Direction::Both, Duration::from_micros(500));
    server.proxy().take_traffic();
    let time = |_| {
        let start = Instant::now();
        incr(&mut connection).unwrap();
        start.elapsed()
    };
    let mut trips: Vec<_> = (0..200).map(time).collect();
    trips.sort();
    println!("best {:?}, median {:?}", trips[0], trips[100]);
    assert!((1000..2000).contains(&trips[0].as_micros()), "{trips:?}");
    assert_eq!(server.proxy().traffic().round_trips, 200);
}

#[test]
fn the_proxy_breaks_and_heals() {
    let server = Server::builder().proxied().start();
    let proxy = server.proxy();

    let mut stale = connect(proxy);
    proxy.half_open(Direction::Both);
    assert_unanswered(&mut stale);
    assert_eq!(incr(&mut connect(proxy)).unwrap(), 1);
    proxy.heal();
    eventually("the held request arrives", || count(&server) == 2);

    let mut deaf = connect(proxy);
    proxy.drop_replies();
    assert_unanswered(&mut deaf);
    eventually("the reply is dropped", || {
        proxy.traffic().dropped_replies > 0 && count(&server) == 3
    });
    proxy.cut();
    assert!(TcpStream::connect(server.address()).is_err());
    proxy.heal();

    let mut unlucky = connect(proxy);
    proxy.drop_next_reply();
    assert!(incr(&mut unlucky).is_err());
    assert_eq!(count(&server), 4);

    let other = Server::start();
    proxy.retarget(other.port());
    assert_eq!(incr(&mut connect(proxy)).unwrap(), 1);
}

#[test]
fn a_cluster_keeps_a_key_through_migration_and_failovers() {
    let cluster = Cluster::start_with(Server::builder().proxied());
    cluster.owner("n").run(&["INCR", "n"]);
    let migration = cluster.begin_migration("n");
    let target = migration.target;
    migration.finish();
    assert_eq!(cluster.owner("n").port(), target.port());

    let promoted = cluster.failover("n");
    promoted.await_replication(target);
    assert_eq!(cluster.kill_primary("n").port(), target.port());
    assert_eq!(count(target), 1);
}

#[test]
fn sentinels_promote_the_replica() {
    let servers = Server::builder().password("data").proxied();
    let group = Sentinels::builder().servers(servers).sentinel_password("watch").start();
    group.primary().run(&["INCR", "n"]);
    group.primary().await_replication(group.replica());
    let promoted = group.kill_primary();
    assert!(promoted.is_primary());
    assert_eq!(count(promoted), 1);
}
