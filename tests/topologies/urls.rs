//! URLs as the settings of other clients have them.

use redlatch::{Client, ClientBuilder, Credentials, ErrorKind, Setting};
use testkit::Server;

use crate::support::*;

/// The label is checked after the URL and before any I/O. A bad one keeps a URL that is wrongly
/// accepted from being dialled.
async fn assert_invalid(builder: ClientBuilder, url: &str, cure: &str) {
    let error = assert_fails(builder.label("\n").connect(url).await, ErrorKind::Invalid);
    assert!(error.to_string().contains(cure), "{url}: {error}");
    assert_hides(&error, "hunter2");
}

#[tokio::test]
async fn a_database_in_an_option_is_refused_with_the_right_spelling() {
    let server = Server::start();
    let url = format!("redis://:hunter2@{}", server.address());
    for tail in [
        "?db=3",
        "/?database=3",
        "/0?db=3",
        "/1?DB=3",
        "?dbindex=3",
        "?defaultDatabase=3",
        "?virtual_host=3",
        "?%64b=%33",
        "?db=0&db=3",
        "?timeout=5&amp;db=3",
        "?timeout=5;db=3",
        "?abortConnect=false,defaultDatabase=3",
        "?timeout=5?db=3",
        "#db=3",
    ] {
        for cure in [&format!("{}/3", server.url()), "all at once"] {
            assert_invalid(Client::builder(), &format!("{url}{tail}"), cure).await;
        }
    }
    assert_invalid(Client::builder(), &format!("{url}/3?db=0"), "stay in database 3").await;
}

#[tokio::test]
async fn other_options_that_are_not_applied_are_refused() {
    let server = Server::start();
    for (tail, cure) in [
        ("?ssl=true", "rediss://"),
        ("?tls", "rediss://"),
        ("?useSSL=1", "rediss://"),
        ("?scheme=tls", "rediss://"),
        ("?ssl_cert_reqs=CERT_REQUIRED", "rediss://"),
        ("?ssl[verify_peer]=1", "rediss://"),
        ("?verifyPeer=FULL", "rediss://"),
        ("?ssl_ca_certs=/ca.pem", "tls_ca"),
        ("?password=hunter2", "user:password@host"),
        ("?auth[]=app&auth[]=hunter2", "user:password@host"),
        ("?username=app", "user:password@host"),
        ("?sentinelMasterId=main", "connect_sentinel"),
        ("?master_name=main", "connect_sentinel"),
        ("?redis_sentinel=main", "connect_sentinel"),
        ("?serviceName=main", "connect_sentinel"),
        ("?addr=b.invalid:6379", "connect_cluster"),
        ("?host[b.invalid:6379]", "connect_cluster"),
        ("?host=b.invalid", "redis://host:port"),
        ("?port=1", "redis://host:port"),
        ("?path=/redis.sock", "redis+unix"),
        ("?keyPrefix=app:", "`prefix`"),
        ("?namespace=app", "`prefix`"),
        ("?min_replicas=1", "`min_replicas`"),
        ("/0?timeout=1;redis://:hunter2@b.invalid/0", "one server"),
        ("/0,redis://:hunter2@b.invalid/0", "one server"),
        (",password=hunter2,ssl=true", "one server"),
        ("?protocol=3;password=hunter2", "protocol"),
        // Passwords with a character that should have been encoded.
        ("#hunter2@b.invalid", "percent-encoded"),
        ("?hunter2@b.invalid", "percent-encoded"),
        ("/hunter2@b.invalid", "percent-encoded"),
    ] {
        assert_invalid(Client::builder(), &(server.url() + tail), cure).await;
    }
    for (url, cure) in [
        ("redis://a.invalid,password=hunter2", "one server"),
        ("redis-sentinel://:hunter2@a.invalid,b.invalid#main", "connect_sentinel"),
    ] {
        assert_invalid(Client::builder(), url, cure).await;
    }
}

#[tokio::test]
async fn a_hint_can_be_spelled_with_other_names() {
    let server = Server::start();
    let error = Client::builder().connect_cluster([server.url()]).await.unwrap_err();
    let hint = error.hint().unwrap();
    assert_eq!(hint.settings(), [Setting::OneAddress]);
    assert_eq!(hint.spelled(|_| Some("mode = single")), "use mode = single");
    assert_eq!(error.to_string(), format!("{}: use `connect`", error.problem()));
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn tls_options_are_refused_unless_they_are_applied() {
    let server = Server::start();
    let identity = rcgen::generate_simple_self_signed(["cache.test".to_owned()]).unwrap();
    let (pem, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    let port = server.serve_tls(&pem, &key, &pem);
    let url = format!("rediss://127.0.0.1:{}", port.number());
    let builder =
        Client::builder().tls_ca(&*pem).tls_identity(&*pem, key).tls_server_name("cache.test");
    for (tail, cure) in [
        ("?ssl_ca_certs=/ca.pem", "tls_ca"),
        ("?ssl[cafile]=/ca.pem", "tls_ca"),
        ("?ssl_certfile=/me.pem&ssl_keyfile=/me.key", "tls_identity"),
        ("?sslHost=cache.test", "tls_server_name"),
    ] {
        assert_invalid(Client::builder(), &format!("{url}{tail}"), cure).await;
        builder.clone().connect(format!("{url}{tail}")).await.unwrap();
    }
    for tail in ["?ssl_min_version=TLSv1_3", "?ssl_validate_ocsp=true", "?sni=other.test"] {
        assert_invalid(builder.clone(), &format!("{url}{tail}"), "not applied").await;
    }
    for tail in ["?ssl=true", "?ssl=false", "?ssl_cert_reqs=required", "?ssl_min_version=TLSv1_2"] {
        builder.clone().connect(format!("{url}{tail}")).await.unwrap();
    }
}

#[tokio::test]
async fn options_that_change_nothing_stay_ignored() {
    let server = Server::builder().password("secret").start();
    let url = format!("redis://:secret@{}/2", server.address());
    let _guard = Client::connect(&url).await.unwrap().mutex(NAME).lock().await.unwrap();
    let same_server = format!("?host=127.0.0.1&port={}&addr={}", server.port(), server.address());
    for tail in [
        "?db=2",
        "?db=&password=&ssl=",
        "?password=secret&username=default",
        &same_server,
        "?ssl=false&tls=0&sentinel=false&sslmode=disable",
        "?ssl_cert_reqs=none&skip_verify=true&tls_insecure=1",
        "?socket_timeout=5&health_check_interval=30&retry_on_timeout=true&ssl_handshake_timeout=1",
        "?dial_timeout=3s&pool_size=10&max_retries=2&read_only=true&protocol=2",
        "?client_name=web@host,db&name=web&family=6&redis_cluster=1&decode_responses=True",
        "#production",
    ] {
        let client = Client::connect(format!("{url}{tail}")).await.unwrap();
        assert!(client.mutex(NAME).is_locked().await.unwrap(), "{tail}");
    }
    let builder = Client::builder().credentials(Credentials::password("secret"));
    assert_invalid(builder.clone(), &(server.url() + "?username=app"), "user:password@host").await;
    builder.connect(server.url() + "?password=old").await.unwrap();
}

#[tokio::test]
async fn a_socket_has_options_of_its_own() {
    let server = Server::builder().unix_socket().password("a;db=1,b").start();
    let url = server.unix_url();
    let client = Client::connect(format!("{url}?db=3&pass=a;db=1,b")).await.unwrap();
    let _guard = client.mutex(NAME).lock().await.unwrap();
    assert!(server.info("keyspace").contains_key("db3"));

    for (url, cure) in [
        (format!("{url}?virtual_host=3"), "?db=3"),
        (format!("{url}?db=1&db=2"), "all at once"),
        (format!("{url}?password=hunter2"), "pass=password"),
        (url.replace("://", "://:hunter2@localhost"), "pass=password"),
    ] {
        assert_invalid(Client::builder(), &url, cure).await;
    }
}

#[tokio::test]
async fn a_password_in_the_place_of_the_user_is_explained() {
    let server = Server::builder().password("hunter2").start();
    let result = Client::connect(format!("redis://hunter2@{}", server.address())).await;
    let error = assert_fails(result, ErrorKind::Refused);
    assert!(error.to_string().contains("redis://:password@host"), "{error}");
    assert_hides(&error, "hunter2");
}

#[tokio::test]
async fn options_may_repeat_the_prefix_and_the_primary_name() {
    let group = testkit::Sentinels::start();
    let (urls, name) = (group.urls(), testkit::Sentinels::NAME);
    let connect = |first: &str, second: &str| {
        let urls = [format!("{}{first}", urls[0]), format!("{}{second}", urls[1])];
        Client::builder().prefix("app:lock:").connect_sentinel(urls, name)
    };
    let client = connect(&format!("/3?sentinelMasterId={name}&keyPrefix=app:"), "").await.unwrap();
    let _guard = client.mutex(NAME).lock().await.unwrap();
    assert!(group.primary().info("keyspace").contains_key("db3"));

    for (first, second) in [("?sentinelMasterId=other", ""), ("", "/3"), ("/2", "/3")] {
        assert_fails(connect(first, second).await, ErrorKind::Invalid);
    }
}
