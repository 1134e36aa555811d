//! Each command, sent as it is.

use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use redis::Value;
use testkit::Server;

use super::{code, pick, seeds, send};
use crate::backend::scripted::Node;
use crate::protocol::keys::Namespace;

/// Every form that the server in memory knows, but for TIME and the shard channels that Redis 6.2
/// lacks. A word in lower case is filled in.
const FORMS: &[&str] = &[
    "GET key",
    "MGET key key",
    "SET key text",
    "SET key text XX KEEPTTL",
    "SET key text PX time",
    "SET key text NX PX time",
    "SETRANGE key count text",
    "DEL key key",
    "EXISTS key",
    "PTTL key",
    "PEXPIRE key time",
    "PEXPIREAT key date",
    "ZADD key score text",
    "ZADD key score text",
    "ZADD key GT score text",
    "ZREM key text",
    "ZREMRANGEBYSCORE key bound bound",
    "ZSCORE key text",
    "ZCARD key",
    "ZRANGE key rank rank",
    "ZRANGE key rank rank WITHSCORES",
    "ZRANGE key bound bound BYSCORE",
    "ZRANGE key bound bound BYSCORE WITHSCORES",
    "ZRANGE key bound bound BYSCORE LIMIT 0 count WITHSCORES",
    "HSET key text text",
    "HGET key text",
    "HDEL key text",
    "PUBSUB NUMSUB text",
    "PUBLISH text text",
];

/// Expiries are whole hours, so that the time a case takes can be rounded away.
const HOUR: i64 = 3_600_000;

fn fill(word: &str, form: &str, now: i64, random: &mut Rng) -> String {
    let score = pick(random, &[-1, 0, 1, 2, 3, (1_i64 << 52) + 1]);
    match word {
        // Each type mostly keeps to one key, or nearly every command would find the wrong type.
        "key" if random.u8(..4) > 0 => form[..1].replace(|it| !"ZH".contains(it), "S"),
        "key" => pick(random, &["S", "Z", "H"]).to_owned(),
        "text" => pick(random, &["a", "b", "ab", "\u{e9}\0", "rl1:w-:"]).to_owned(),
        "time" => (random.i64(-1..4) * HOUR).to_string(),
        "date" => (now + random.i64(-1..4) * HOUR).to_string(),
        "count" => random.u8(..4).to_string(),
        "rank" => random.i8(-5..5).to_string(),
        "score" => score.to_string(),
        "bound" => {
            pick(random, &["-inf", "+inf", &format!("{score}"), &format!("({score}")]).into()
        }
        _ => word.to_owned(),
    }
}

#[test]
fn commands_agree_with_a_real_server() {
    let server = Server::start();
    let mut real = server.connection().unwrap();
    for seed in seeds(20) {
        let (mut random, mut node) = (Rng::with_seed(seed), Node::new(Namespace::new(b"")));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        send(&mut real, &[b"FLUSHALL"]).unwrap();
        for step in 0..400 {
            let form = pick(&mut random, FORMS);
            let texts: Vec<_> =
                form.split(' ').map(|it| fill(it, form, now, &mut random)).collect();
            let words: Vec<_> = texts.iter().map(String::as_bytes).collect();
            let rounded = |reply| match reply {
                Value::Int(left @ 1..) if form == "PTTL key" => {
                    Value::Int((left + HOUR / 2) / HOUR)
                }
                reply => reply,
            };
            let found = node.command(&words, now as u64 * 1000).map_err(code);
            let expected = send(&mut real, &words);
            assert_eq!(found.map(rounded), expected.map(rounded), "{seed}/{step}: {texts:?}");
        }
    }
}
