/* Ends at once, whatever its arguments. */
int main(void) {
}
