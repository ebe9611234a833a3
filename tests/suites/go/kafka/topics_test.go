// Each flawed test assumes that it owns a topic. The sound ones make the same points without.
package kafka

import (
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

const patience = 30 * time.Second

type record struct {
	key    string
	offset int64
}

// client is the little that the tests need of a Kafka library. Topics have one partition.
type client interface {
	create(topic string) error
	// produce may create the topic, and returns the record's offset.
	produce(topic, key string, value []byte) (int64, error)
	end(topic string) (int64, error)
	// read delivers records until the test ends.
	read(t *testing.T, topic string, offset int64, deliver func(record)) error
}

func brokers() []string { return []string{os.Getenv("KAFKA_BROKERS")} }

func TestFranz(t *testing.T)   { scenarios(t, newFranz(t)) }
func TestSarama(t *testing.T)  { scenarios(t, newSarama(t)) }
func TestKafkaGo(t *testing.T) { scenarios(t, newKafkaGo()) }

func scenarios(t *testing.T, c client) {
	// A topic that had the test's whole name would be its own.
	shared := os.Getenv("PREFIX") + "." + strings.TrimPrefix(t.Name(), "Test")
	must(t, c.create(shared))
	run := func(name string, test func(topic)) {
		t.Run(name, func(t *testing.T) { test(topic{t, c, shared}) })
	}

	run("flawed drain until idle", func(dlq topic) {
		reader := dlq.readFrom(dlq.end())
		key := dlq.park(newKey()).key
		dlq.expect(slices.Contains(reader.drain(time.Second), key), "not drained")
	})
	run("flawed first record is mine", func(dlq topic) {
		reader := dlq.readFrom(dlq.end())
		mine, first := dlq.park(newKey()).key, reader.next().key
		dlq.expect(first == mine, "got %s, want %s", first, mine)
	})
	run("flawed count since I started", func(dlq topic) {
		reader := dlq.readFrom(dlq.end())
		dlq.park(newKey())
		dlq.park(newKey())
		last := dlq.park(newKey()).key
		count := len(reader.until(func(r record) bool { return r.key == last }))
		dlq.expect(count == 3, "got %d, want 3", count)
	})
	run("sound filter on my key", func(dlq topic) {
		reader, mine := dlq.readFrom(dlq.end()), []string{"constant-1", "constant-2"}
		dlq.park(mine[0])
		dlq.park(mine[1])
		keys := reader.until(func(r record) bool { return r.key == mine[1] })
		keys = slices.DeleteFunc(keys, func(key string) bool { return !slices.Contains(mine, key) })
		dlq.expect(slices.Equal(keys, mine), "got %v", keys)
	})
	run("sound seek to my offset", func(dlq topic) {
		mine := dlq.park(newKey())
		dlq.expect(dlq.readFrom(mine.offset).next() == mine, "another record is at my offset")
	})
	run("sound read to a snapshot", func(dlq topic) {
		reader := dlq.readFrom(dlq.end())
		key, end := dlq.park(newKey()).key, dlq.end()
		dlq.expect(slices.Contains(reader.until(func(r record) bool { return r.offset == end-1 }), key), "not found")
	})
	for name, isCreated := range map[string]bool{"sound created topic": true, "sound auto-created topic": false} {
		run(name, func(own topic) {
			own.name += "." + rand.Text()
			if isCreated {
				must(own.t, c.create(own.name))
			}
			key := own.park(newKey()).key
			own.expect(slices.Equal(own.readFrom(0).drain(300*time.Millisecond), []string{key}), "not alone")
		})
	}
}

func newKey() string { return "order-" + rand.Text() }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type topic struct {
	t      *testing.T
	client client
	name   string
}

func (topic topic) expect(holds bool, format string, args ...any) {
	topic.t.Helper()
	if !holds {
		topic.t.Fatalf(format, args...)
	}
}

// retry is for a new topic, which has no leader for a moment.
func (topic topic) retry(try func() (int64, error)) int64 {
	deadline, ticks := time.Now().Add(patience), time.Tick(20*time.Millisecond)
	for ; ; <-ticks {
		offset, err := try()
		if err == nil || time.Now().After(deadline) {
			must(topic.t, err)
			return offset
		}
	}
}

func (topic topic) end() int64 {
	return topic.retry(func() (int64, error) { return topic.client.end(topic.name) })
}

func (topic topic) park(key string) record {
	value := []byte(`{"id":"` + key + `","attempts":3}`)
	return record{key, topic.retry(func() (int64, error) { return topic.client.produce(topic.name, key, value) })}
}

type reader struct {
	t       *testing.T
	records chan record
}

func (topic topic) readFrom(offset int64) reader {
	records := make(chan record, 10_000)
	must(topic.t, topic.client.read(topic.t, topic.name, offset, func(r record) { records <- r }))
	return reader{topic.t, records}
}

func (reader reader) next() (next record) {
	select {
	case next = <-reader.records:
	case <-time.After(patience):
		reader.t.Fatal("no record came")
	}
	return next
}

func (reader reader) until(isLast func(record) bool) (keys []string) {
	for {
		next := reader.next()
		if keys = append(keys, next.key); isLast(next) {
			return keys
		}
	}
}

func (reader reader) drain(quiet time.Duration) []string {
	keys, deadline := []string{reader.next().key}, time.Now().Add(3*time.Second)
	for time.Now().Before(deadline) {
		select {
		case next := <-reader.records:
			keys = append(keys, next.key)
		case <-time.After(quiet):
			return keys
		}
	}
	reader.t.Fatal("still draining")
	return nil
}
