// Each flawed test bets that a sleep is long enough. The sound ones wait for what they need.
package sleeps

import (
	"context"
	"crypto/rand"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"
)

var ctx = context.Background()

// shop is the application: one worker, with a read model in Postgres and another in memory.
type shop struct {
	*testing.T
	db, worker *pgx.Conn
	order      string
	memory     sync.Map
	working    sync.WaitGroup
}

func open(t *testing.T) *shop {
	s := &shop{T: t, order: rand.Text()}
	s.db, s.worker = s.connect(), s.connect()
	t.Cleanup(s.working.Wait)
	return s
}

func (s *shop) connect() *pgx.Conn {
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	s.expect(err == nil)
	s.Cleanup(func() { conn.Close(ctx) })
	return conn
}

func (s *shop) expect(holds bool) {
	s.Helper()
	if !holds {
		s.Fatal("not so")
	}
}

func (s *shop) eventually(isSo func() bool, budget time.Duration) {
	s.Helper()
	for deadline := time.Now().Add(budget); !isSo(); time.Sleep(20 * time.Millisecond) {
		s.expect(time.Now().Before(deadline))
	}
}

func (s *shop) submit(statements ...string) {
	s.working.Go(func() {
		for _, sql := range statements {
			var args []any
			if sql == insert {
				args = append(args, s.order)
			}
			if _, err := s.worker.Exec(ctx, sql, args...); err != nil {
				s.Error(err)
			}
		}
	})
}

const insert = "INSERT INTO order_views (order_id) VALUES ($1)"

func (s *shop) projected() (found bool) {
	s.expect(s.db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM order_views WHERE order_id = $1)", s.order).Scan(&found) == nil)
	return found
}

func (s *shop) remembers() bool {
	_, found := s.memory.Load(s.order)
	return found
}

func (s *shop) listen() (ready chan struct{}) {
	ready = make(chan struct{})
	s.working.Go(func() {
		_, err := s.worker.Exec(ctx, "LISTEN orders")
		close(ready)
		if notice, _ := s.worker.WaitForNotification(s.Context()); err == nil && notice != nil {
			s.memory.Store(notice.Payload, true)
		}
	})
	return ready
}

func (s *shop) notify() {
	_, err := s.db.Exec(ctx, "SELECT pg_notify('orders', $1)", s.order)
	s.expect(err == nil)
}

// publish returns once the order is on its topic and a consumer is on its way to it.
func (s *shop) publish() {
	client, err := kgo.NewClient(kgo.SeedBrokers(os.Getenv("KAFKA_BROKERS")), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(20*time.Millisecond))
	s.expect(err == nil)
	s.Cleanup(client.Close)
	record, err := client.ProduceSync(ctx, &kgo.Record{Topic: os.Getenv("PREFIX") + ".orders", Key: []byte(s.order)}).First()
	s.expect(err == nil)
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{record.Topic: {0: kgo.NewOffset().At(record.Offset)}})
	s.working.Go(func() {
		client.PollFetches(s.Context()).EachRecord(func(r *kgo.Record) { s.memory.Store(string(r.Key), true) })
	})
}

func TestFlawedAutocommitWorker(t *testing.T) {
	s := open(t)
	s.submit(insert)
	time.Sleep(50 * time.Millisecond)
	s.expect(s.projected())
}

func TestFlawedTransactionalWorker(t *testing.T) {
	s := open(t)
	s.submit("BEGIN", insert, "COMMIT")
	time.Sleep(200 * time.Millisecond)
	s.expect(s.projected())
}

func TestSoundPoll(t *testing.T) {
	s := open(t)
	s.submit("BEGIN", insert, "COMMIT")
	s.eventually(s.projected, 400*time.Millisecond)
}

func TestSoundSignal(t *testing.T) {
	s := open(t)
	s.submit(insert)
	s.working.Wait()
	s.expect(s.projected())
}

func TestFlawedKafkaIntoMemory(t *testing.T) {
	s := open(t)
	s.publish()
	time.Sleep(500 * time.Millisecond)
	s.expect(s.remembers())
}

func TestSoundKafkaIntoMemory(t *testing.T) {
	s := open(t)
	s.publish()
	s.eventually(s.remembers, 5*time.Second)
}

func TestFlawedNotify(t *testing.T) {
	s := open(t)
	<-s.listen()
	s.notify()
	time.Sleep(200 * time.Millisecond)
	s.expect(s.remembers())
}

func TestFlawedListen(t *testing.T) {
	s := open(t)
	s.listen()
	time.Sleep(200 * time.Millisecond)
	s.notify()
	s.eventually(s.remembers, time.Second)
}

func TestSoundListenAndNotify(t *testing.T) {
	s := open(t)
	<-s.listen()
	s.notify()
	s.eventually(s.remembers, 5*time.Second)
}
