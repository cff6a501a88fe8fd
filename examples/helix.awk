# Writes 10,000 points along a helix, as CSV. Each point's nearest are those before and after it.
BEGIN {
    print "x,y,z"
    for (i = 0; i < 10000; i++)
        printf "%.6f,%.6f,%.6f\n", cos(i / 100), sin(i / 100), i / 2000
}
