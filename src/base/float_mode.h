/* Host arithmetic that shapes a result runs in the default floating-point environment. In the
 * caller's, it could round another way, lose small values or trap. */
#ifndef VS_BASE_FLOAT_MODE_H
#define VS_BASE_FLOAT_MODE_H

#include <fenv.h>
#include <stdbool.h>
#include <stdint.h>

/* A caller's environment. Saving and restoring all of it would be a tenth of a small call's time,
 * so on x86-64 a `usual` one, which is the default but for its SSE flags, is kept in `sse`. */
typedef struct vs_float_mode {
    bool usual;
    uint32_t sse;
    fenv_t all;
} vs_float_mode;

static inline void vs_float_mode_reset(void)
{
    fesetenv(FE_DFL_ENV);
#if defined(__MINGW32__) && defined(__x86_64__)
    /* MinGW's default environment leaves the SSE unit as it is. */
    __builtin_ia32_ldmxcsr(0x1f80);
#endif
}

#ifdef __x86_64__
#define VS_EXCEPTION_FLAGS 0x3fu

static inline bool vs_x87_is_default(void)
{
    uint16_t control, status;
    __asm__ volatile("fnstcw %0; fnstsw %1" : "=m"(control), "=a"(status) : : "memory");
    return control == 0x37f && !(status & VS_EXCEPTION_FLAGS);
}

static inline bool vs_float_mode_save_usual(uint32_t *sse)
{
    uint32_t word;
    __asm__ volatile("stmxcsr %0" : "=m"(word) : : "memory");
    *sse = word;
    return (word & ~VS_EXCEPTION_FLAGS) == 0x1f80 && vs_x87_is_default();
}

static inline void vs_float_mode_restore_usual(uint32_t sse)
{
    if (!vs_x87_is_default())
        vs_float_mode_reset();
    __asm__ volatile("ldmxcsr %0" : : "m"(sse) : "memory");
}
#else
#define vs_float_mode_save_usual(sse) false
#define vs_float_mode_restore_usual(sse) ((void)0)
#endif

static inline void vs_float_mode_enter(vs_float_mode *callers)
{
    callers->usual = vs_float_mode_save_usual(&callers->sse);
    if (callers->usual)
        return;
    fegetenv(&callers->all);
    vs_float_mode_reset();
}

static inline void vs_float_mode_leave(const vs_float_mode *callers)
{
    if (callers->usual)
        vs_float_mode_restore_usual(callers->sse);
    else
        fesetenv(&callers->all);
}

#endif
