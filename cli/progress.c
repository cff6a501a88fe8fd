#include "progress.h"

#include <math.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define QUIET_SECONDS 0.5
#define REDRAW_SECONDS 0.1
#define CELLS 24

/* There is one terminal, so there is one bar. */
static struct {
    const char *step;
    double start;
    double next_draw;
    int shown; /* Characters on the line. */
} bar;

double cli_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* A line that wrapped could not be redrawn. */
static int usable_width(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

static bool draw(void *user, double done)
{
    (void)user;
    double time = cli_now();
    if (time < bar.next_draw || !(done > 0 && done <= 1))
        return true;
    bar.next_draw = time + REDRAW_SECONDS;

    char cells[CELLS + 1] = "";
    memset(cells, '#', (size_t)(done * CELLS));
    long left = lround(fmin((time - bar.start) * (1 - done) / done, 1e8));
    char line[128];
    int size = snprintf(line, sizeof line, "%s [%-*s] %3d%%  %ld:%02ld left", bar.step, CELLS,
                        cells, (int)(100 * done), left / 60, left % 60);
    int width = usable_width();
    size = size > bar.shown ? size : bar.shown;
    bar.shown = size < width ? size : width;
    fprintf(stderr, "\r%-*.*s", bar.shown, bar.shown, line);
    fflush(stderr);
    return true;
}

voisin_progress cli_progress_start(const char *step)
{
    cli_progress_clear();
    bar.step = step;
    bar.start = cli_now();
    bar.next_draw = bar.start + QUIET_SECONDS;
    return (voisin_progress){isatty(STDERR_FILENO) ? draw : NULL, NULL};
}

void cli_progress_clear(void)
{
    if (bar.shown > 0) {
        fprintf(stderr, "\r%*s\r", bar.shown, "");
        fflush(stderr);
    }
    bar.shown = 0;
}
