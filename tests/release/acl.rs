//! The rights that the release's manual told users to give.

const ACL: &str = "reset on >secret ~lock:* resetchannels &lock:* +eval +evalsha +get +mget +set \
    +setrange +del +exists +pttl +pexpire +pexpireat +zadd +zrem +zrange +zscore +zcard \
    +zremrangebyscore +hget +hset +hdel +time +@pubsub +ping +select +info +wait +scan +asking \
    +cluster|slots";

/// Adds the user `app`, whose password is `secret`.
pub fn add_user(server: &testkit::Server) {
    let rule = format!("ACL SETUSER app {ACL}");
    server.run(&rule.split_whitespace().collect::<Vec<_>>());
}
