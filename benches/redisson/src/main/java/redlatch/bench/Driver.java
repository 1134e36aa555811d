package redlatch.bench;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.client.RedisException;
import org.redisson.config.Config;

/**
 * Plays rounds of the contention benchmark, which starts this program and writes to its input.
 *
 * <ul>
 *   <li>{@code connect URL COUNT} makes that many clients, with Redisson's defaults.
 *   <li>{@code run KEY=VALUE ...} plays a {@link Workload}, and prints a line for each task.
 *   <li>{@code try CLIENT NAME} and {@code unlock CLIENT NAME} make one call on a lock for the fault
 *       harness, and print whether it succeeded.
 *   <li>{@code close} shuts the clients down.
 * </ul>
 *
 * <p>Each answer ends with the line {@code done}.
 */
public final class Driver {
  private final List<RedissonClient> clients = new ArrayList<>();

  private Driver() {}

  /** Serves commands until the input ends or one fails. */
  public static void main(String[] arguments) {
    try {
      new Driver().serve();
      System.exit(0);
    } catch (IOException | InterruptedException | ExecutionException | RuntimeException error) {
      error.printStackTrace();
      System.exit(1);
    }
  }

  private void serve() throws IOException, InterruptedException, ExecutionException {
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      List<String> words = List.of(line.split(" "));
      switch (words.get(0)) {
        case "connect" -> connect(words.get(1), Integer.parseInt(words.get(2)));
        case "run" -> run(Workload.parse(words.subList(1, words.size())));
        case "try" -> System.out.println(tryLock(lockOf(words)));
        case "unlock" -> System.out.println(unlock(lockOf(words)));
        case "close" -> close();
        default -> throw new IllegalArgumentException("unknown command: " + line);
      }
      System.out.println("done");
    }
  }

  private void connect(String url, int count) {
    for (int index = 0; index < count; index++) {
      Config config = new Config();
      config.useSingleServer().setAddress(url);
      clients.add(Redisson.create(config));
    }
  }

  private void run(Workload workload) throws InterruptedException, ExecutionException {
    new Race(workload).run(clients).forEach(System.out::println);
  }

  private Lock lockOf(List<String> words) {
    return clients.get(Integer.parseInt(words.get(1))).getLock(words.get(2));
  }

  private static boolean tryLock(Lock lock) {
    try {
      return lock.tryLock();
    } catch (RedisException outage) {
      return false;
    }
  }

  private static boolean unlock(Lock lock) {
    try {
      lock.unlock();
      return true;
    } catch (IllegalMonitorStateException lost) {
      return false;
    }
  }

  private void close() {
    clients.forEach(client -> client.shutdown(0, 2, TimeUnit.SECONDS));
    clients.clear();
  }
}
