/* The thread pool. Each call of vs_pool_run posts a job, and its own thread and any idle workers
 * claim that job's tasks from an atomic counter. */
#include "base/pool.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "base/checked.h"
#include "base/float_mode.h"

/* One call of vs_pool_run, on that call's stack. */
typedef struct pool_job {
    struct pool_job *next;
    vs_task *run;
    void *context;
    int64_t count;
    _Atomic int64_t claimed;
    int max_threads; /* That may take part, including the caller. */
    int joined;      /* Threads that have ever taken part, which is the next worker number. */
    int working;     /* Workers that are running its tasks now. */
} pool_job;

struct vs_pool {
    int threads, default_threads;
    _Atomic int limit;
    vs_fork_guard guard;
    vs_mutex lock; /* Guards the rest. */
    vs_condition posted;
    vs_condition progressed; /* A worker has left a job, or has begun to run. */
    pool_job *jobs;
    bool closing;
    int started; /* Workers that have been created. */
    int running; /* Started workers that have reached run_worker. */
    vs_thread workers[];
};

/* Also runs in a forked child, which inherits no workers and perhaps a lock that is held. */
static void reset(void *context)
{
    vs_pool *pool = context;
    pool->lock = (vs_mutex)VS_MUTEX_INIT;
    pool->posted = (vs_condition)VS_CONDITION_INIT;
    pool->progressed = (vs_condition)VS_CONDITION_INIT;
    pool->jobs = NULL;
    pool->started = pool->running = 0;
}

static void run_tasks(pool_job *job, int worker)
{
    for (int64_t task; (task = atomic_fetch_add(&job->claimed, 1)) < job->count;)
        job->run(job->context, task, worker);
}

static void *run_worker(void *argument)
{
    vs_pool *pool = argument;
    vs_float_mode_reset();
    vs_mutex_lock(&pool->lock);
    if (++pool->running == pool->started)
        vs_condition_wake_all(&pool->progressed);
    while (!pool->closing) {
        pool_job *job = pool->jobs;
        while (job && (atomic_load(&job->claimed) >= job->count || job->joined == job->max_threads))
            job = job->next;
        if (!job) {
            vs_condition_wait(&pool->posted, &pool->lock);
            continue;
        }
        /* A worker leaves a job only when no task is left, so it joins each job at most once. */
        int worker = job->joined++;
        job->working++;
        vs_mutex_unlock(&pool->lock);
        run_tasks(job, worker);
        vs_mutex_lock(&pool->lock);
        if (--job->working == 0)
            vs_condition_wake_all(&pool->progressed);
    }
    vs_mutex_unlock(&pool->lock);
    return NULL;
}

/* Waits once for a worker to make progress. Called with the lock, which is released meanwhile. */
static void await_workers(vs_pool *pool, vs_poller *poller)
{
    if (!poller->poll.check) {
        vs_condition_wait(&pool->progressed, &pool->lock);
        return;
    }
    if (vs_wait_briefly(&pool->progressed, &pool->lock))
        return;
    vs_mutex_unlock(&pool->lock);
    vs_poller_check(poller);
    vs_mutex_lock(&pool->lock);
}

static void run_with_workers(vs_pool *pool, pool_job *job, vs_poller *poller)
{
    vs_fork_guard_check(&pool->guard, reset, pool);
    vs_mutex_lock(&pool->lock);
    /* If the system refuses a thread, the job runs on fewer. */
    while (pool->started < VS_MIN(job->count, job->max_threads) - 1 &&
           vs_thread_start(&pool->workers[pool->started], run_worker, pool))
        pool->started++;
    job->next = pool->jobs;
    pool->jobs = job;
    vs_condition_wake_all(&pool->posted);
    vs_mutex_unlock(&pool->lock);

    run_tasks(job, 0);

    vs_mutex_lock(&pool->lock);
    /* The job is no longer listed if one of its callbacks forked, and the child reset the pool. */
    pool_job **link = &pool->jobs;
    while (*link && *link != job)
        link = &(*link)->next;
    if (*link)
        *link = job->next;
    /* Workers that are still starting are waited for too. Such a thread may hold the memory
     * allocator's lock, and the caller may fork as soon as this returns. */
    while (job->working > 0 || pool->running < pool->started)
        await_workers(pool, poller);
    vs_mutex_unlock(&pool->lock);
}

voisin_status vs_pool_run_polled(vs_pool *pool, int64_t count, vs_task *run, void *context,
                                 vs_poller *poller)
{
    vs_float_mode callers;
    vs_float_mode_enter(&callers);
    int threads = vs_pool_active(pool);
    pool_job job = {
        .run = run, .context = context, .count = count, .max_threads = threads, .joined = 1};
    if (count > 1 && threads > 1)
        run_with_workers(pool, &job, poller);
    else
        run_tasks(&job, 0);
    vs_float_mode_leave(&callers);
    return poller->status;
}

void vs_pool_run(vs_pool *pool, int64_t count, vs_task *run, void *context)
{
    vs_pool_run_polled(pool, count, run, context, &(vs_poller){0});
}

voisin_status vs_pool_create(int threads, int default_threads, vs_pool **out)
{
    vs_pool *pool = *out = vs_calloc(1, sizeof *pool + (size_t)threads * sizeof(vs_thread));
    if (!pool)
        return VOISIN_ERROR_MEMORY;
    pool->threads = threads;
    pool->default_threads = default_threads;
    vs_fork_guard_init(&pool->guard);
    reset(pool);
    return VOISIN_OK;
}

int vs_pool_threads(const vs_pool *pool)
{
    return pool ? pool->threads : 1;
}

int vs_pool_active(const vs_pool *pool)
{
    if (!pool)
        return 1;
    int limit = atomic_load(&pool->limit);
    return VS_MIN(limit ? limit : pool->default_threads, pool->threads);
}

void vs_pool_limit(vs_pool *pool, int threads)
{
    atomic_store(&pool->limit, threads);
}

void vs_pool_destroy(vs_pool *pool)
{
    if (!pool)
        return;
    vs_fork_guard_check(&pool->guard, reset, pool);
    vs_mutex_lock(&pool->lock);
    pool->closing = true;
    vs_condition_wake_all(&pool->posted);
    vs_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->started; i++)
        vs_thread_join(pool->workers[i]);
    vs_condition_destroy(&pool->posted);
    vs_condition_destroy(&pool->progressed);
    vs_mutex_destroy(&pool->lock);
    free(pool);
}
