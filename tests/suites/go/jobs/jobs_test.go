// A worker polls for a job, and remembers that it saw it. Only the hook shows that a test sleeps on that.
package jobs

import (
	"context"
	"crypto/rand"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

var ctx = context.Background()

type queue struct {
	*testing.T
	pool    *pgxpool.Pool
	job     string
	started time.Time
	isDone  atomic.Bool
	done    chan struct{}
	working sync.WaitGroup
}

func open(t *testing.T) *queue {
	t.Parallel()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	q := &queue{T: t, pool: pool, job: rand.Text(), done: make(chan struct{})}
	q.expect(err == nil)
	t.Cleanup(pool.Close)
	t.Cleanup(q.working.Wait)
	_, err = pool.Exec(ctx, "INSERT INTO order_views (order_id, step) VALUES ($1, 0)", q.job)
	q.expect(err == nil)
	q.started = time.Now()
	return q
}

func (q *queue) expect(holds bool) {
	q.Helper()
	if !holds {
		q.Fatal("not so")
	}
}

func (q *queue) repeat(step func()) *queue {
	q.working.Go(func() {
		for ; q.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			step()
		}
	})
	return q
}

func (q *queue) work(nap time.Duration) *queue {
	return q.repeat(func() {
		time.Sleep(nap)
		if q.sinceRenewal() >= 0 && !q.isDone.Swap(true) {
			close(q.done)
		}
	})
}

func (q *queue) renew() *queue {
	return q.repeat(func() {
		q.pool.Exec(ctx, "UPDATE order_views SET step = $1 WHERE order_id = $2", time.Since(q.started).Milliseconds(), q.job)
	})
}

func (q *queue) sinceRenewal() (ms int64) {
	if q.pool.QueryRow(ctx, "SELECT step FROM order_views WHERE order_id = $1", q.job).Scan(&ms) != nil {
		return -1
	}
	return time.Since(q.started).Milliseconds() - ms
}

func TestFlawed(t *testing.T) {
	q := open(t).work(0)
	time.Sleep(400 * time.Millisecond) // the bet
	q.expect(q.isDone.Load())
}

func TestFlawedThenCancels(t *testing.T) {
	q := open(t)
	working, cancel := context.WithCancel(ctx)
	found := make(chan error)
	go func() {
		found <- q.pool.QueryRow(working, "SELECT 1 FROM order_views WHERE order_id = $1", q.job).Scan(new(int))
	}()
	t.Cleanup(func() { <-time.After(400 * time.Millisecond) })
	time.Sleep(400 * time.Millisecond) // the bet
	cancel()
	q.expect(<-found == nil)
}

func TestSoundWaitForATTL(t *testing.T) {
	q := open(t).work(0)
	time.Sleep(300 * time.Millisecond)
	q.expect(q.sinceRenewal() > 250)
}

func TestSoundLeaseThatIsRenewed(t *testing.T) {
	q := open(t).renew()
	time.Sleep(800 * time.Millisecond)
	q.expect(q.sinceRenewal() < 600)
}

func TestSoundPollWhoseFirstTrySucceeds(t *testing.T) {
	q := open(t).work(0)
	for try := 0; try < 100 && (try == 0 || !q.isDone.Load()); try++ {
		time.Sleep(100 * time.Millisecond)
	}
	q.expect(q.isDone.Load())
}

func TestSoundSleepThenPoll(t *testing.T) {
	q := open(t).work(0)
	time.Sleep(100 * time.Millisecond)
	for ticks := time.Tick(10 * time.Millisecond); !q.isDone.Load(); <-ticks {
		q.expect(time.Since(q.started) < 10*time.Second)
	}
}

func TestSoundSleepThenSignal(t *testing.T) {
	q := open(t).work(0)
	time.Sleep(100 * time.Millisecond)
	<-q.done
}

func TestSoundUnrolledRetry(t *testing.T) {
	q := open(t).work(0)
	time.Sleep(200 * time.Millisecond)
	if !q.isDone.Load() {
		time.Sleep(time.Second)
	}
	q.expect(q.isDone.Load())
}

func TestSoundWorkerThatSleeps(t *testing.T) {
	q := open(t).work(100 * time.Millisecond)
	time.Sleep(10 * time.Millisecond)
	<-q.done
}

func TestSoundNothingHappens(t *testing.T) {
	q := open(t).renew()
	time.Sleep(100 * time.Millisecond)
	q.expect(!q.isDone.Load())
}
